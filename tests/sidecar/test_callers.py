"""The sidecar with nothing set but its Secret: it finds its callers, and the real API server judges it."""

import sys
from datetime import UTC, datetime, timedelta

import pytest

from reloader.pki.pair import read_pair
from reloader.tls.contexts import server_context
from tests.harness.callers import KINDS, caller, crd
from tests.harness.certs import b64, new_ca
from tests.harness.cluster import Namespace, documented_rules, rule, unique
from tests.harness.gated import Gated, holds
from tests.harness.relay import answer
from tests.harness.waiting import containing, free_port, until
from tests.harness.webhook import Load, Registration, TlsServer, Webhook

GARDENER = {"labels": {"checksum-of-config": "12345"}}
CERT_MANAGER = {"annotations": {"cert-manager.io/certificate-name": "webhook"}}


class Auto(Gated):
    def start(self, *arguments, cluster_rules=None, **settings):
        rules = documented_rules("ClusterRole") if cluster_rules is None else cluster_rules
        return super().start(*arguments, cluster_rules=rules, **{"trust": None} | settings)

    def serve(self, **settings):
        running = super().serve(**settings)
        running.shows("reloader_trusted", 1)
        return running


@pytest.fixture
def auto(namespace, sidecar, stack):
    return Auto(namespace, sidecar, stack)


@pytest.fixture
def host(namespace):
    return f"webhook.{namespace.name}.svc"


@pytest.fixture
def start(namespace, sidecar):
    """Starts a sidecar that follows the Secret `webhook`, under the documented RBAC."""

    def start(*arguments, server=None, **settings):
        reach = {"server": server} if server else {}
        kubeconfig = namespace.kubeconfig(cluster_rules=documented_rules("ClusterRole"), **reach)
        return sidecar(*arguments, **{"secret": "webhook", "KUBECONFIG": kubeconfig} | settings)

    return start


def write(namespace, leaf, name="webhook", **metadata):
    """Write the data and the writer's marks in one request, as a controller does."""
    secret = {"metadata": {"name": name} | metadata, "data": {k: b64(v) for k, v in leaf.files.items()}}
    path = f"{namespace.path}/secrets"
    exists = namespace.cluster.get(f"{path}/{name}")
    namespace.cluster.request(*(("PUT", f"{path}/{name}") if exists else ("POST", path)), secret)
    return leaf


def crd_lists(relay):
    """The first page of each list of all CRDs."""
    lists = [seen for seen in relay.lists() if "customresource" in seen.path]
    return [seen for seen in lists if not {"continue", "fieldSelector"} & seen.query.keys()]


def test_a_leaf_that_comes_before_its_ca_fails_no_admission(auto):
    running, old = auto.serve(settle="500ms"), auto.ca

    with Load(auto.registration.admit) as admissions:
        for _ in range(3):
            leaf = write(auto.namespace, (new := new_ca()).issue(), **CERT_MANAGER)
            holds(running, "untrusted")
            admissions.more()
            auto.registration.trust(old, new)
            running.publishes(leaf)
            admissions.more()
            old = new

    assert admissions.failures == []


def test_a_leaf_for_another_host_is_held(auto):
    running = auto.serve()

    auto.write(auto.ca.issue("elsewhere.example.com"))

    holds(running, "wrong_names")
    assert auto.registration.admit() is None


@pytest.mark.parametrize("kind", KINDS)
def test_a_caller_of_any_kind_that_came_after_the_start_holds_a_new_ca(namespace, start, ca, host, kind):
    first, new = write(namespace, ca.issue(host)), new_ca("new")
    running = start(settle=0, sync_period="1h").publishes(first)
    running.answers("/trustz", 200)
    late = caller(namespace, kind, ca)

    second = write(namespace, new.issue(host))

    holds(running, "untrusted")
    running.shows("reloader_publishes_total", 1)
    late.trust(ca, new)
    running.publishes(second)


def test_each_period_finds_new_callers_and_reads_no_crds(namespace, start, ca, host, relay):
    write(namespace, ca.issue(host))
    running = start(sync_period="200ms", server=relay.url)
    running.answers("/trustz", 200)
    running.shows("reloader_gate_blind", 0)

    added = caller(namespace, "mutating", new_ca())

    running.answers("/trustz", 503)
    added.delete()
    running.logged(f"no longer follows {added.reference}")
    running.answers("/trustz", 200)
    assert len({seen.query["limit"] for seen in crd_lists(relay)}) == len(crd_lists(relay)) > 0
    assert "is blind" not in running.output()


def test_many_crds_share_a_watch_and_are_not_listed_again_during_a_hold(namespace, start, ca, host, relay):
    crds, new = [caller(namespace, "crd", ca) for _ in range(9)], new_ca()
    write(namespace, ca.issue(host))
    running = start(settle=0, server=relay.url)
    running.shows("reloader_trusted", 1)
    leaf = write(namespace, new.issue(host))
    holds(running, "untrusted")

    def catch_ups():
        return [seen for seen in relay.watches() if seen.query["timeoutSeconds"] == "1"]

    until(lambda: len(catch_ups()) >= 2)
    before = len(crd_lists(relay))
    relay.stall("customresourcedefinitions")
    for each in crds:
        each.trust(ca, new)

    running.publishes(leaf)
    assert not [
        seen for seen in relay.watches() if "customresource" in seen.path and "fieldSelector" in seen.query
    ]
    assert len(crd_lists(relay)) == before


def test_a_search_that_fails_delays_another_ca_and_no_renewal(auto, relay):
    running = auto.serve(server=relay.url, settle=0)
    auto.registration.trust(auto.ca, new := new_ca())
    relay.intercept = lambda seen: answer(500) if "apiservices" in seen.path else None

    leaf = auto.write(new.issue())
    running.logged("cannot list apiservices")
    holds(running, "waiting")
    running.publishes(auto.write(auto.ca.issue()))
    auto.write(leaf)
    holds(running, "waiting")

    relay.intercept = lambda seen: None
    running.publishes(leaf)


def test_a_search_that_fails_forgets_no_caller_and_delays_no_rescue(auto, relay):
    running = auto.serve(server=relay.url, sync_period="200ms")
    relay.intercept = lambda seen: answer(500) if "apiservices" in seen.path else None
    running.logged("cannot list apiservices")

    running.publishes(auto.replace_everything())

    auto.registration.wait_in_force()


@pytest.mark.parametrize("once", [[], ["--once"]], ids=["running", "once"])
def test_a_first_pair_is_the_trusted_one_of_several(namespace, start, ca, once):
    Registration(namespace, 1, ca_bundle=ca.pem)
    namespace.rotate((trusted := ca.issue()).files)
    namespace.rotate(new_ca("another").issue().files)

    running = start(*once, secret=None).publishes(trusted)

    assert running.printed('"published ') == 1


def test_a_first_pair_from_one_ca_does_not_wait_for_a_search(namespace, start, ca, relay):
    leaf = write(namespace, ca.issue())

    once = start("--once", server=relay.url)

    assert once.exit_status() == 0
    once.publishes(leaf)
    assert {seen.path.rpartition("/")[2] for seen in relay.seen} == {"secrets"}


def test_a_search_that_never_ends_delays_neither_the_first_pair_nor_trustz_for_long(
    namespace, start, ca, relay
):
    relay.intercept = lambda seen: answer(503) if "customresource" in seen.path else None
    namespace.rotate(ca.issue().files)
    namespace.rotate((newest := new_ca("another").issue()).files)

    running = start(secret=None, server=relay.url).publishes(newest).wait_ready()

    running.answers("/trustz", 200, timeout=0)


@pytest.mark.parametrize("timeout", ["0", "2m"])
def test_once_waits_for_the_search_before_it_changes_the_ca(namespace, start, ca, host, timeout):
    called, new = caller(namespace, "crd", ca), new_ca("new")
    first = write(namespace, ca.issue(host))
    one = start("--once")
    assert one.exit_status() == 0
    second = write(namespace, new.issue(host))

    assert start("--once", cert_dir=one.directory, startup_timeout=timeout).exit_status() == 0
    one.publishes(first)
    called.trust(ca, new)
    assert start("--once", cert_dir=one.directory, startup_timeout=timeout).exit_status() == 0
    one.publishes(second)


def test_a_new_replica_is_not_ready_for_a_moment_on_an_untrusted_leaf(namespace, start, ca, host):
    caller(namespace, "validating", new_ca())
    write(namespace, ca.issue(host))

    start().wait_ready().answers("/trustz", 503, timeout=0)


def test_a_leftover_has_no_say_and_another_servers_url_is_no_fault(namespace, start, ca, host):
    Registration(namespace, 1, ca_bundle=new_ca().pem)
    ours, new = caller(namespace, "validating", ca), new_ca()
    caller(namespace, "mutating", b"\n")
    write(namespace, ca.issue(host, "127.0.0.1"))
    running = start(settle="1h")
    running.shows("reloader_trusted", 1)
    leftover = caller(namespace, "mutating", new_ca())

    ours.trust(ca, new)
    leaf = write(namespace, new.issue(host, "127.0.0.1"))

    holds(running, "settling")
    running.reports("names", "webhook", "trust", trusted=False, message=containing(leftover.reference))
    running.answers("/trustz", 200)
    ours.trust(new)
    running.publishes(leaf)


def test_a_caller_with_no_say_still_raises_the_alert_after_a_restart(namespace, start, ca, host):
    caller(namespace, "validating", ca)
    spoiled = caller(namespace, "mutating", ca)
    write(namespace, ca.issue(host))
    running = start()
    running.shows("reloader_trusted", 1)
    spoiled.trust(new_ca())
    running.shows("reloader_trusted", 0)
    running.kill()

    restarted = start(cert_dir=running.directory)

    restarted.shows("reloader_trusted", 0)
    restarted.answers("/trustz", 200)


def test_without_the_cluster_role_it_starts_and_says_what_to_grant(auto, namespace):
    running = auto.start(cluster_rules=[]).publishes(auto.leaf)

    assert (
        "customresourcedefinitions, apiservices], verbs: [list, watch]" in auto.event("GateBlind")["message"]
    )
    running.shows("reloader_gate_blind", 1, object="auto")
    running.answers("/trustz", 200)
    running.publishes(auto.write(new_ca("another").issue()))

    namespace.grant(auto.account, documented_rules("ClusterRole"))
    auto.event("GateRestored")


def test_a_forbidden_kind_is_only_reported_while_a_caller_is_known(auto):
    rules = [rule("admissionregistration.k8s.io", "validatingwebhookconfigurations", "list watch")]
    running = auto.serve(cluster_rules=rules)

    running.reports("gate", auto=None, **{"apiservices.apiregistration.k8s.io": containing("403")})
    auto.hold_a_stranger()
    assert "is blind" not in running.output()


def test_rights_that_come_back_one_by_one_release_no_leaf(auto, namespace):
    running = auto.serve(sync_period="1s")
    auto.hold_a_stranger()

    with namespace.without_rights(auto.account):
        running.kill()
        running.start()
        running.logged("cannot list secrets")
        namespace.grant(auto.account, documented_rules(), namespace.name)
        holds(running, "waiting")

    holds(running, "untrusted")
    assert running.printed('"published ') == 1


@pytest.mark.parametrize(
    ("writer", "settle", "ends"),
    [(GARDENER, "1h", False), (GARDENER, "300ms", True), (CERT_MANAGER, "1h", True)],
    ids=["Gardener", "Gardener, settled", "cert-manager"],
)
def test_with_no_caller_known_a_new_ca_waits_as_its_writer_needs(
    namespace, start, ca, host, writer, settle, ends
):
    running = start(settle=settle).publishes(write(namespace, ca.issue(host), **writer))
    running.publishes(write(namespace, ca.issue(host), **writer))

    leaf = write(namespace, new_ca("another").issue(host), **writer)

    running.logged("no caller is known, so it waits")
    running.publishes(leaf) if ends else holds(running, "settling")


def test_callers_in_another_cluster_hold_a_leaf_and_events_stay_at_home(auto, own_cluster, tmp_path, stack):
    abroad = Namespace(own_cluster, tmp_path)
    registration = Registration(abroad, auto.port, ca_bundle=auto.ca.pem)
    kubeconfig = abroad.kubeconfig([], documented_rules("ClusterRole"))
    running = auto.start(cluster_rules=[], trust_kubeconfig=kubeconfig, settle="200ms").wait_ready()
    stack.enter_context(Webhook(running.directory, auto.port))

    with Load(registration.wait_in_force().admit) as admissions:
        leaf = write(auto.namespace, (new := new_ca()).issue(), **GARDENER)
        running.logged("add its CA")
        admissions.more()
        registration.trust(auto.ca, new)
        running.publishes(leaf)
        admissions.more()

    assert admissions.failures == []
    auto.event("LeafHeld")


def test_a_callers_cluster_with_no_credentials_never_stops_the_start(auto):
    running = auto.start(trust_kubeconfig="/nonexistent").publishes(auto.leaf)

    assert "RELOADER_TRUST_KUBECONFIG: cannot read /nonexistent" in auto.event("GateBlind")["message"]
    running.answers("/trustz", 200)
    running.publishes(auto.write(new_ca("another").issue()))


def test_none_reads_nothing_but_the_secret(auto, relay):
    running = auto.start(trust="none", server=relay.url).publishes(auto.leaf)

    running.publishes(write(auto.namespace, new_ca("another").issue(), **GARDENER))

    running.shows("reloader_gate_blind", None)
    assert {seen.path.rpartition("/")[2] for seen in relay.seen} == {"secrets"}


@pytest.mark.parametrize("is_listed", [False, True], ids=["auto", "a list"])
def test_a_metrics_certificate_that_expires_leaves_the_webhook_in_service(
    namespace, start, ca, host, is_listed
):
    called = caller(namespace, "validating", ca)
    write(namespace, ca.issue("metrics.example.com"), "metrics")
    running = start(secret="webhook,metrics", trust=called.reference if is_listed else None)
    running.reports("names", "metrics", ready=True, reason="wrong_names" if is_listed else "up_to_date")
    write(namespace, ca.issue(host))
    running.reports("names", "metrics", reason="up_to_date")
    running.kill()
    ending = ca.issue("metrics.example.com", end=datetime.now(UTC) + timedelta(seconds=8))
    write(namespace, ending, "metrics")
    running = start(secret="webhook,metrics", trust=called.reference if is_listed else None).wait_ready()

    running.shows("reloader_ready", 0, name="metrics")

    running.answers("/readyz", 503)
    running.answers("/trustz", 200)
    called.trust(new_ca())
    running.answers("/trustz", 503)


def test_a_second_pair_for_the_same_host_is_not_judged_by_the_firsts_caller(namespace, start, ca, host):
    caller(namespace, "validating", ca)
    write(namespace, ca.issue(host))
    write(namespace, new_ca("metrics").issue(host), "metrics")

    running = start(secret="webhook,metrics").wait_ready()

    running.answers("/trustz", 200)
    running.shows("reloader_trusted", None, name="metrics")


def guessing(port):
    """The `program` of a command whose default probe address is a port of the test's."""
    script = "from reloader import cli; from reloader.cli.run import command; "
    script += "(probe,) = [each for each in command.params if each.name == 'probe_address']; "
    return sys.executable, "-c", script + f"probe.default = '127.0.0.1:{port}'; cli.main()"


def test_the_default_probe_finds_a_server_that_has_stopped_reloading(auto):
    running = auto.start(probe_address=None, program=guessing(auto.port), settle=0).wait_ready()
    with TlsServer(server_context(read_pair(auto.leaf.files)), auto.port):
        auto.registration.trust(auto.ca, new := new_ca())
        running.publishes(auto.write(new.issue()))
        running.shows("reloader_served_matches", 0)

        auto.registration.trust(new)

        running.answers("/trustz", 503)
        running.shows("reloader_trusted", 0)


@pytest.mark.parametrize("is_tls", [True, False], ids=["another's leaf", "plain HTTP"])
def test_the_default_probe_ignores_another_server(auto, ca, is_tls):
    context = server_context(read_pair(ca.issue("other.example.com").files)) if is_tls else None
    with TlsServer(context, port := free_port()):
        running = auto.start(probe_address=None, program=guessing(port))

        running.reports("served", reason="not_listening", certificate=None)

        running.shows("reloader_served_matches", None)
        running.answers("/trustz", 200)


def test_a_hold_is_a_warning_only_once_it_lasts(auto):
    running = auto.serve(settle="1h")
    auto.hold_a_stranger()
    event = auto.event("LeafHeld")
    assert (event["type"], "add its CA" in event["message"]) == ("Normal", False)
    running.kill()

    assert auto.start(cert_dir=running.directory, settle="1s").logged("add its CA")["level"] == "warning"


def test_an_intermediate_that_is_only_in_ca_crt_is_named(auto):
    running, middle = auto.serve(), new_ca("middle", issuer=auto.ca)

    auto.namespace.put_secret("webhook", middle.issue().files | {"ca.crt": middle.pem})

    running.reports("names", "webhook", held=True, message=containing("does not send the intermediate"))


def test_a_large_crd_is_followed(namespace, start, ca, host):
    properties = {f"field{n}": {"type": "string", "description": "x" * 200} for n in range(3000)}
    config = {"service": {"name": "webhook", "namespace": namespace.name}, "caBundle": b64(ca.pem)}
    crd(namespace, unique("large"), config, properties)
    write(namespace, ca.issue(host))

    start().shows("reloader_trusted", 1)
