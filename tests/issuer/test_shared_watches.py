"""An issuer with enough Secrets to share a watch, while its rights and its config change."""

from reloader.kube.watches import MOST_WATCHED_BY_NAME
from tests.harness.cluster import rule
from tests.issuer.site import READ, SERVER, Site, is_signed

NAMES = [f"leaf-{number}" for number in range(MOST_WATCHED_BY_NAME + 2)]


def test_it_repairs_a_target_under_each_kind_of_rights_and_reports_no_error(namespace, reloader, relay):
    site = Site(namespace, reloader)

    def define(names):
        site.define(targets=[SERVER | {"secret": name} for name in names])

    def watches_of_secrets():
        return [each for each in relay.selectors() if each != "metadata.name=bundle"]

    def repairs(name):
        issuer.until(lambda: site.certificate(name), "it issued")
        namespace.delete_secret(name)
        assert is_signed(
            issuer.until(lambda: site.certificate(name), "it repaired"), [site.certificate("ca")]
        )

    namespace.grant(site.account, [rule("", "secrets", f"{READ} update", " ".join(NAMES))], namespace.name)
    define(NAMES[:-1])
    issuer = site.issuer(KUBECONFIG=site.through(relay))
    issuer.until(lambda: len(watches_of_secrets()) == len(NAMES), "the signer and each target had a watch")
    repairs(NAMES[0])

    namespace.grant(site.account, [rule("", "secrets", "list watch")], namespace.name)
    issuer.until(lambda: watches_of_secrets() == [""], "all shared a watch")
    repairs(NAMES[1])
    define(NAMES)
    repairs(NAMES[-1])

    site.cluster.delete(namespace._owned[-1])
    # The API server checks the rights only when a watch begins.
    issuer.until(lambda: len(watches_of_secrets()) > 1 or relay.cut(), "it went back to names")
    repairs(NAMES[2])

    issuer.shows("reloader_syncs_total", 0, result="error")
    issuer.shows("reloader_issuer_errors_total", 0)
