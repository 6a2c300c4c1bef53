"""Roles with few descriptors and little memory, at ten times the usual size or more.

The sidecar's turn is in test_large_lists.py, and the proxy's in test_proxy_load.py.
"""

import json
import time
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from operator import ne

import pytest
import yaml

from tests.audit.site import Site
from tests.enroll.agent import Agent
from tests.harness.certs import HOUR, b64
from tests.harness.command import capped
from tests.harness.waiting import until
from tests.signer.csrs import Ask
from tests.signer.desk import CSRS, Desk


def until_all(process, count, total, what):
    """A busy machine may take long over so many, so only a count that stands still is a failure."""
    while (done := count()) != total:
        process.until(lambda: count() != done, f"{what} more than {done} of {total}")


def test_the_signer_under_many_requests_and_large_ones(namespace, reloader, stack):
    desk, ask = stack.enter_context(closing(Desk(namespace, reloader))), Ask()
    small = ask.pem()
    requests = [small] * 100 + [small + b"\n" * 750_000] * 20
    for pem in requests:
        desk.submit(ask, pem=pem)
    good = desk.approve(desk.submit(ask))

    signer = desk.start(program=capped())

    desk.issued(good)
    reviewed = None
    while reviewed != len(requests):  # As in `until_all`, only a count that stands still is a failure.
        reviewed = signer.shows("reloader_csr_pending", partial(ne, reviewed))
    signer.shows("reloader_csr_retries_total", None)
    assert signer.peak_mib() < 85


def test_the_audit_with_more_endpoints_than_descriptors(namespace, reloader, stack, ca):
    site, count = stack.enter_context(closing(Site(namespace))), 150
    port = site.serve(ca.issue(site.host("*")), sni_callback=lambda *_: time.sleep(0.3))  # As if far away.
    for name in (f"web-{number}" for number in range(count)):
        site.service(name)
        site.webhook(name, site.calls(name, port, ca.pem))

    audit = reloader("audit", "--json", "-n", namespace.name, program=capped(96), KUBECONFIG=site.kubeconfig)

    status, webhooks = audit.exit_status(), json.loads(audit.output())["webhooks"]
    assert (status, Counter(each["state"] for each in webhooks)) == (0, {"ok": count}), webhooks[0]


def test_the_issuer_with_more_targets_than_descriptors(namespace, reloader):
    targets = [{"secret": f"target-{number}", "service": f"service-{number}"} for number in range(100)]
    config = namespace.folder / "issuer.yaml"
    config.write_text(yaml.safe_dump({"certificates": [{"signer": {"secret": "ca"}, "targets": targets}]}))
    kubeconfig = namespace.kubeconfig(user={"token": namespace.cluster.token})

    issuer = reloader("issue", program=capped(96), config=config, watched_targets=10, KUBECONFIG=kubeconfig)

    def secrets():
        return namespace.cluster.get(f"{namespace.path}/secrets")["items"]

    until_all(issuer, lambda: len(secrets()), len(targets) + 1, "it issued")
    issuer.wait_ready()
    assert {record["level"] for record in issuer.records()} == {"info"}
    assert issuer.peak_mib() < 96


@pytest.mark.parametrize("hard_limit", [4096, 400], ids=["it may raise its limit", "it may not"])
def test_the_issuer_with_more_definitions_than_descriptors(namespace, reloader, hard_limit):
    definitions = [
        {"signer": {"secret": f"ca-{number}"}, "bundle": {"configMap": f"bundle-{number}"}}
        for number in range(220)
    ]
    config = namespace.folder / "issuer.yaml"
    config.write_text(yaml.safe_dump({"certificates": definitions}))
    kubeconfig = namespace.kubeconfig(user={"token": namespace.cluster.token})

    issuer = reloader("issue", program=capped(f"400:{hard_limit}"), config=config, KUBECONFIG=kubeconfig)

    until_all(issuer, lambda: issuer.output().count("writing the signer's"), 220, "it wrote")
    issuer.wait_ready()
    complaints = [record["message"] for record in issuer.records() if record["level"] != "info"]
    assert [text.startswith("the limit of 400 open files") for text in complaints] == [True] * (
        hard_limit == 400
    )
    issuer.answers("/healthz", 200)


def test_enroll_under_answers_as_large_as_the_api_server_stores(namespace, reloader):
    agent, cluster = Agent(namespace, reloader), namespace.cluster
    working = agent.store(end=datetime.now(UTC) + HOUR)
    running = agent.enroll(program=capped())

    def pending():
        csr, *_ = until(lambda: [each for each in agent.requests() if not each["status"]])
        return f"{CSRS}/{csr['metadata']['name']}"

    denial = {"type": "Denied", "status": "True", "message": "no\n\x1b[2J" * 100_000}
    cluster.patch(f"{pending()}/approval", {"status": {"conditions": [denial]}})
    said = running.logged("is Denied")["message"]
    assert said.isprintable()
    assert len(said) < 1000

    path = pending()
    cluster.patch(f"{path}/approval", {"status": {"conditions": [{"type": "Approved", "status": "True"}]}})
    cluster.patch(f"{path}/status", {"status": {"certificate": b64(working.pem * 1000)}})
    running.logged("got an unusable certificate")

    assert agent.directory.read().leaf == working.parsed
    assert running.peak_mib() < 96
    cluster.delete(f"{CSRS}?fieldSelector=spec.signerName={agent.signer_name}")
