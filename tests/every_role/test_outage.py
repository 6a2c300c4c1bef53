"""The API server comes back from a long outage, and every role catches up with what changed meanwhile."""

from collections import Counter

from reloader.backoff import FIRST
from tests.enroll.agent import Agent
from tests.harness.relay import answer
from tests.harness.waiting import until
from tests.issuer.site import Site
from tests.proxy.rig import Proxy, configure

#: After this many failures a backoff that kept doubling would wait at least `TOO_LATE` seconds.
FAILURES = 7
TOO_LATE = FIRST * 2 ** (FAILURES - 2)


def test_no_role_sleeps_through_the_end_of_an_outage(namespace, reloader, sidecar, relay, ca, stack):
    site, agent = Site(namespace, reloader), Agent(namespace, reloader)
    site.define()
    namespace.rotate(ca.issue().files)
    configure(namespace, mode="disabled")
    running = sidecar(KUBECONFIG=namespace.kubeconfig(server=relay.url))
    proxy = stack.enter_context(Proxy(namespace, server=relay.url))
    issuer = site.issuer(KUBECONFIG=site.through(relay))
    agent.start_signer(server=relay.url)
    site.issued()
    running.wait_ready()
    proxy.wait_ready()

    relay.intercept = lambda seen: answer(503)
    relay.seen.clear()
    relay.cut()
    agent.enroll(KUBECONFIG=namespace.kubeconfig(user={"token": agent.token}, server=relay.url))
    namespace.rotate((leaf := ca.issue()).files)
    namespace.delete_secret("server")
    configure(namespace, mode="enabled", endpoint="127.0.0.1")

    def enroll_has_failed_often():
        """It started last, so the others have too."""
        return (
            Counter(seen.headers["Authorization"] for seen in list(relay.seen))[f"Bearer {agent.token}"]
            >= FAILURES
        )

    until(enroll_has_failed_often)
    relay.intercept = lambda seen: None
    assert issuer.output().count("dropped the Event RotationError") < FAILURES

    def current():
        return {
            "sidecar": (running.directory / "tls.crt").read_bytes().startswith(leaf.pem),
            "issuer": bool(site.secret("server")),
            "proxy": proxy.is_listening(),
            "signer and enroll": (agent.directory.path / "tls.crt").exists(),
        }

    until(lambda: all(current().values()), lambda: f"all to be current: {current()}", timeout=TOO_LATE)
