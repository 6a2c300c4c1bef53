"""Each reader of cluster objects takes whatever the API server will store.

The real API server validates and completes each object, in a dry run, so that nothing calls what it names.
The readers then get that object from a stand-in for the client.
"""

import json
import os
import random
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from reloader.adopt import decide as adopt
from reloader.adopt.gather import gather
from reloader.adopt.inputs import Settings as AdoptSettings
from reloader.adopt.render import render
from reloader.audit import controller as audit
from reloader.audit import terminal
from reloader.audit.settings import Settings as AuditSettings
from reloader.errors import Fault, Reason, ReloaderError
from reloader.issuer import dry_run
from reloader.issuer.config.parse import parse_config
from reloader.issuer.reading import ClusterReader
from reloader.kube import csrs
from reloader.kube.cabundles import KINDS, Reference
from reloader.kube.client import Listing
from reloader.kube.clock import ServerClock
from reloader.kube.resources import (
    CONFIG_MAPS,
    ENDPOINT_SLICES,
    PODS,
    SECRETS,
    SERVICES,
    WORKLOADS,
    unchanged_since,
)
from reloader.pki.pair import STANDARD
from reloader.proxy.control import certificate, load_balancer
from reloader.proxy.control.config import read_config
from reloader.sidecar import decide as sidecar
from reloader.sidecar.facts import Auto, Candidate, Facts
from reloader.sidecar.known_bundles import KnownBundles
from reloader.signer.names import AllowedNames
from reloader.signer.policy import Policy, PolicyName
from reloader.signer.reasons import Breach
from reloader.survey.discovery import Discovery
from reloader.trust.health import check_health
from reloader.webhooks.dialler import Dialler
from reloader.webhooks.served import Answer
from tests.every_role import oddities
from tests.harness.certs import b64
from tests.harness.cluster import Refused
from tests.signer.csrs import Ask

#: For each kind. After a change to a reader, try some thousands.
EXAMPLES = int(os.environ.get("ODD_EXAMPLES", "30"))
HOUR = timedelta(hours=1)
ROLE = {"namespace": None, "sync_period": HOUR, "metrics_address": None}
NAMESPACED = SERVICES, ENDPOINT_SLICES, PODS, WORKLOADS[0], SECRETS, CONFIG_MAPS


@pytest.fixture(scope="module")
def odd_values():
    return oddities.odd_values()


@pytest.fixture
def changer(request, odd_values):
    return oddities.Changer(random.Random(request.node.name), *odd_values)


class Scene:
    """One webhook's objects as the API server would store them, behind the client's reading methods."""

    is_inside = False

    clock = ServerClock()

    def __init__(self, namespace):
        self.namespace = namespace
        namespace.cluster.post(f"{namespace.path}/serviceaccounts", {"metadata": {"name": "default"}})
        self.ordinary = oddities.ordinary(namespace.name)
        self.items = {
            kind: self.as_stored(kind, self.ordinary[kind.plural]) for kind in (*KINDS, *NAMESPACED)
        }
        self.references = [Reference(kind, self.items[kind]["metadata"]["name"]) for kind in KINDS]

    def as_stored(self, kind, item):
        path = kind.path(self.namespace.name if kind in NAMESPACED else None)
        stored = self.namespace.cluster.post(f"{path}?dryRun=All", item)
        stored["metadata"]["resourceVersion"] = "1"
        return stored

    async def get(self, resource, name, namespace=None, managed_fields=False):
        if resource.plural == "namespaces":
            return {"metadata": {"name": name, "labels": {"app": "web", "a": "b"}}}
        item = self.items.get(resource)
        return item if item and item["metadata"]["name"] == name else None

    async def peek(self, _action, _below):
        return 503, {"kind": "Status", "message": "error trying to reach service: dial tcp: refused"}

    async def list(self, query):
        items = [self.items[query.resource]] if query.resource in self.items else []
        return Listing(list(filter(None, map(query.keep, items))) if query.keep else items, "1")

    async def pages(self, query):
        yield await self.list(query)


def the_sidecar(scene, now):
    memories = []
    for reference in scene.references:
        item = scene.items[reference.resource]
        unchanged_since(item)
        memories.append(KnownBundles(str(reference)).saw(reference.entries(item), now, now))
    candidate = Candidate.read(scene.items[SECRETS], STANDARD, now)
    bundles = [bundle for memory in memories for bundle in memory.bundles.values()]
    decision = sidecar.decide(Facts([candidate], bundles=bundles, skew=HOUR, auto=Auto(HOUR)), now)
    if decision.chosen:
        sidecar.next_date(check_health(candidate.chain, candidate.chain, bundles, now).dates, now)
    return decision.reason


async def the_audit(scene):
    report = await audit.Controller(AuditSettings(**ROLE), scene).audit()
    terminal.show(report, 100)
    return json.dumps(report.as_json())


async def adopting(scene, now):
    named = tuple(scene.references[:1])
    async with Dialler(scene, is_inside=False) as dialler:
        decision = adopt.decide(await gather(Discovery(scene), dialler, AdoptSettings(objects=named)), now)
    return decision.obstacles or render(decision, AdoptSettings(objects=named))


async def the_issuer(scene):
    """The odd Secret is a target, then the signer, an external signer, and a bundle."""
    target = {"secret": "tls", "service": "web"}
    other = target | {"secret": "other"}
    definitions = [
        {"signer": {"secret": "ca"}, "bundle": {"configMap": "bundle"}, "targets": [target]},
        {"signer": {"secret": "tls"}, "targets": [other]},
        {"signer": {"secret": "tls", "external": True}, "targets": [other]},
        {"signer": {"secret": "ca"}, "bundle": {"secret": "tls", "key": "ca.crt"}},
    ]
    lines = []
    for definition in definitions:
        config = json.dumps({"certificates": [definition | {"inject": list(map(str, scene.references))}]})
        (parsed,) = parse_config(config.encode(), scene.namespace.name, timedelta(seconds=30))
        lines += await dry_run.plan_lines(ClusterReader(scene), parsed, "test")
    return lines


def the_proxy(scene, now):
    secret, service = scene.items[SECRETS], scene.items[SERVICES]
    service = service | {"metadata": service["metadata"] | {"labels": load_balancer.LABELS}}
    load_balancer.next_write(service, load_balancer.wanted_service("a", "b", {"c": "d"}, 1))
    load_balancer.addresses(service)
    for read in (
        lambda: read_config(scene.items[CONFIG_MAPS]),
        lambda: certificate.own_leaf(None, certificate.read_ca(secret, now), [], now),
        lambda: certificate.users_pair(secret, secret, now),
    ):
        with suppress(ReloaderError):
            read()


async def read_by_every_role(scene):
    now = datetime.now(UTC)
    the_proxy(scene, now)
    said = [the_sidecar(scene, now), await the_audit(scene), await the_issuer(scene)]
    try:
        said.append(await adopting(scene, now))
    except ReloaderError as error:
        said.append(error.fault)
    return repr(said)


def tripped(said):
    """The places in our code at which a reader gave up."""
    return re.findall(r"cannot understand \((.*?)\)", said)


@pytest.fixture
def scene(namespace, monkeypatch):
    async def no_handshake(*_):
        return Answer(fault=Fault(Reason.NOT_LISTENING, "nothing was dialled"), was_forwarded=True)

    monkeypatch.setattr(Dialler, "_dial", no_handshake)
    monkeypatch.setattr("reloader.survey.surveyor.ENDPOINTS_LAG_SECONDS", 0)
    return Scene(namespace)


def stored_forms(changer, item, store):
    """The changed copies that `store` does not refuse, as it returns them."""
    for changed in oddities.with_each_listed_value(item):
        with suppress(Refused):
            yield store(changed)
    found = 0
    for _ in range(50 * EXAMPLES):
        with suppress(Refused):
            yield store(changer.changed(item))
            if (found := found + 1) == EXAMPLES:
                return
    raise AssertionError(f"the API server took only {found}")


@pytest.mark.parametrize("kind", [*KINDS, *NAMESPACED], ids=lambda kind: kind.plural)
async def test_any_object_is_understood(scene, changer, kind):
    if kind in WORKLOADS:
        del scene.items[PODS]  # Only then are the workloads read.

    for item in stored_forms(changer, scene.ordinary[kind.plural], lambda item: scene.as_stored(kind, item)):
        scene.items[kind] = item

        assert tripped(await read_by_every_role(scene)) == [], item


async def test_any_status_of_a_pod_is_understood(scene, changer, cluster, namespace):
    cluster.post(f"{namespace.path}/pods", scene.ordinary["pods"])
    scene.items[ENDPOINT_SLICES]["endpoints"] = None
    waiting = {"image": "none", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    status = {"phase": "Running", "containerStatuses": [waiting | {"name": "web"}]}
    status["initContainerStatuses"] = [waiting | {"name": "first"}]

    def store(patch):
        return cluster.patch(f"{namespace.path}/pods/web/status?dryRun=All", patch)

    for scene.items[PODS] in stored_forms(changer, {"metadata": {}, "status": status}, store):
        assert tripped(await read_by_every_role(scene)) == []


def test_any_certificate_signing_request_is_understood(changer, cluster, namespace, ca):
    asked = {"metadata": {"name": namespace.name}} | Ask(seconds=600).csr(signerName="example.com/nobody")
    asked["spec"]["usages"] = list(asked["spec"]["usages"])
    path, policies = (
        csrs.CSRS.path(),
        [Policy(name, AllowedNames(("*",)), frozenset()) for name in PolicyName],
    )
    verdicts = set()
    for csr in stored_forms(changer, asked, lambda item: cluster.post(f"{path}?dryRun=All", item)):
        for policy in policies:
            try:
                verdicts.add(type(policy.admit(csr)))
            except Breach:
                verdicts.add(Breach)
    assert len(verdicts) == 2

    own = namespace.own(path, asked)
    cluster.patch(f"{own}/approval", {"status": {"conditions": [{"type": "Approved", "status": "True"}]}})
    status = cluster.get(own)["status"] | {"certificate": b64(ca.pem)}
    status["conditions"].append({"type": "Other", "status": "True", "reason": "a", "message": "b"})

    def store(patch):
        return cluster.patch(f"{own}/status?dryRun=All", patch)

    for csr in stored_forms(changer, {"metadata": {}, "status": status}, store):
        state = csrs.state_of(csr)
        assert bool(csrs.certificate_of(csr)) or state is not csrs.CsrState.ISSUED
