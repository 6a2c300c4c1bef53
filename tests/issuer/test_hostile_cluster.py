"""The issuer under GitOps, mutating policies, wrong clocks, and a config that cannot be met."""

import itertools
import json
import re
import time
from datetime import timedelta
from http.server import BaseHTTPRequestHandler

import pytest

from tests.harness.certs import b64
from tests.harness.relay import Relay
from tests.harness.waiting import until
from tests.issuer.field import TARGET, Field, days_on
from tests.issuer.site import certificates, is_signed


@pytest.fixture
def site(namespace, reloader, stack):
    return Field(namespace, reloader, stack)


def test_repairs_do_not_pause_for_gitops_while_a_replica_needs_them(site, namespace):
    theirs, server = site.theirs(), site.server()
    in_git, hook = site.files("server"), site.hook(server)
    site.configure(hook)
    issuer = site.issuer()
    ours = site.issued()
    until(lambda: is_signed(server.leaf, [ours]), "the server to follow")
    server.is_following = False

    for _ in range(5):
        namespace.put_secret("server", in_git)
        hook.put(theirs.pem)
        issuer.until(lambda: ours in hook.cas, "the caBundle was repaired")
        hook.wait_working()

    said = [record["message"] for record in issuer.records()]
    assert not [each for each in said if hook.name in each and "its version works" in each]


class Relabeller(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        labels = request["object"]["metadata"].get("labels", {}) | {"managed-by": "platform"}
        patch = json.dumps([{"op": "add", "path": "/metadata/labels", "value": labels}]).encode()
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": b64(patch)}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body := json.dumps(review | {"response": response}))))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def relabelling(site, namespace, ca):
    """A policy that sets `managed-by` on every Secret of the namespace."""
    files = ca.issue(site.host).files | {"ca.crt": ca.pem}
    server = site.server(follows=False, read=lambda: files)
    hook = site.hook(server, "mutating")
    server.RequestHandlerClass = Relabeller
    rule = hook.webhook["rules"][0] | {"resources": ["secrets"], "operations": ["CREATE", "UPDATE"]}
    site.cluster.patch(hook.path, {"webhooks": [hook.webhook | {"rules": [rule], "objectSelector": {}}]})
    trial = f"{namespace.path}/secrets?dryRun=All", {"metadata": {"name": "trial"}}
    until(lambda: site.cluster.post(*trial)["metadata"].get("labels"), "the policy to be in force")


def test_a_policy_that_rewrites_a_label_is_a_fault_that_names_it(site, relay, relabelling):
    site.configure(targets=[TARGET | {"service": "another"}])
    issuer = site.issuer(KUBECONFIG=site.through(relay), sync_period="1s")

    assert site.says(issuer, "labels.managed-by")["reason"] == "conflict"
    issuer.reports("certificates", site.signer, failing=True)
    reads = len(relay.lists())
    until(lambda: len(relay.lists()) > reads + 10, "some more passes")

    assert len([seen for seen in relay.seen if seen.method != "GET" and "/secrets" in seen.path]) < 10
    site.issued()


def test_a_chart_that_makes_a_ca_at_each_sync_fills_no_store(site):
    original = site.theirs()
    hook = site.hook(site.server())
    site.configure(hook)
    issuer = site.issuer()
    first = site.issued()

    for _ in range(14):
        latest = site.theirs()
        hook.put(latest.pem)
        issuer.until(lambda pem=latest.pem: pem in site.files("ca")["inherited.crt"], "it had seen the CA")
    issuer.kill()
    site.rotate("ca")
    site.once()

    ours = {first, site.issued(after=first)}
    in_signer = certificates(b"".join(pem for key, pem in site.files("ca").items() if key.endswith(".crt")))
    for cas in (hook.cas, site.bundle(), certificates(site.files("server")["ca.crt"]), in_signer):
        assert len(set(cas) - ours - {original.certificate}) <= 8
    assert original.certificate in hook.cas
    hook.wait_working()


def test_a_date_that_is_40_days_ahead_for_a_while_drops_no_valid_ca(site, relay):
    theirs = site.theirs(days=20)
    stuck, following = site.hook(site.server(follows=False)), site.hook(site.server())
    site.configure(stuck, following, lifetime="30d")
    issuer = site.issuer(KUBECONFIG=site.through(relay), sync_period="1s", settle="1s")
    ours = site.issued()

    with site.admissions(stuck) as load:
        relay.clock_ahead = timedelta(days=40)
        issuer.until(lambda: site.certificate("ca") != ours, "it had acted on the date")
        load.more(10)
        relay.clock_ahead, reads = timedelta(0), len(relay.lists())
        until(lambda: len(relay.lists()) > reads + 10, "some more passes")
        load.more()

    assert load.failures == []
    assert {theirs.certificate, ours} <= set(stuck.cas)
    following.wait_working()


@pytest.mark.parametrize("issuers", ["one that reaches both", "one on each"])
def test_api_servers_that_are_40_s_apart_do_not_shorten_the_settle_time(site, relay, issuers):
    site.configure()
    site.once()
    first, hook = site.issued(), site.hook(site.server())
    site.configure(hook)
    relays = [relay]
    if issuers == "one on each":
        relays.append(site.stack.enter_context(Relay(site.cluster)))
        relays[1].clock_ahead = timedelta(seconds=40)
    else:
        skews = itertools.cycle([timedelta(0)] * 3 + [timedelta(seconds=40)] * 2)
        relay.intercept = lambda seen: setattr(relay, "clock_ahead", next(skews))
    for issuer in [
        site.issuer(KUBECONFIG=site.through(one), settle="4s", sync_period="1s") for one in relays
    ]:
        issuer.reports("certificates", site.signer, state="up_to_date")

    asked = time.monotonic()
    site.request_rotation()
    until(lambda: not is_signed(site.certificate("server"), [first]), "the switch")

    assert time.monotonic() - asked >= 4


def test_a_lifetime_that_the_signer_cuts_short_is_said_and_the_dry_run_has_the_dates(site):
    site.configure(targets=[TARGET | {"lifetime": "90d"}], lifetime="30d")
    earliest = days_on(30).date()

    plan, log = site.once("--dry-run").output(), site.once().output()

    warning = "but no leaf outlives its CA"
    assert warning in plan and warning in log
    date = re.search(r"/server: .*it lasts until ([\d-]+)T", plan)[1]
    assert str(earliest) <= date <= str(days_on(30).date())


def test_an_immutable_target_has_a_reason_of_its_own(site, namespace):
    site.theirs()
    site.cluster.patch(f"{namespace.path}/secrets/server", {"immutable": True})
    site.configure()

    issuer = site.issuer()

    assert site.says(issuer, "it is immutable")["reason"] == "immutable"
    issuer.reports("certificates", site.signer, failing=True)
