"""The index of callers finds every spelling of a host that Go accepts for a leaf."""

from datetime import timedelta

from reloader.kube.client import connect
from reloader.kube.kubeconfig import default_loader
from reloader.trust.chain import Chain
from reloader.webhooks.callers import Callers
from tests.audit.site import Site


async def test_a_leafs_callers_are_found_however_they_spell_its_host(namespace, ca):
    """Nothing is dialled, and no request matches these webhooks."""
    site, domain = Site(namespace), f"{namespace.name}.invalid"
    covered = [f"WEB.{domain}", f"web.{domain}.", f"a.wild.{domain}", "[0:0::1]", "[::ffff:127.0.0.9]"]
    others = [domain, f"a.b.wild.{domain}", f"dot.{domain}", "127.0.0.8"]
    hosts = {
        site.webhook(f"h{number}", {"url": f"https://{host}/"}).reference: host
        for number, host in enumerate([*covered, *others])
    }
    leaf = ca.issue(f"Web.{domain}", f"*.wild.{domain}", f"dot.{domain}.", "::1", "127.0.0.9")

    async with connect(default_loader(str(site.kubeconfig))) as client:
        callers = Callers(client, timedelta(hours=1))
        await callers.search_once()

    found = callers.of([Chain([leaf.parsed])])
    assert [hosts[str(reference)] for reference in found if str(reference) in hosts] == covered
