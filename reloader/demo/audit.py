"""The demo's last scene runs the real audit on real TLS servers, behind the simulated API server."""

import base64
import shutil
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

from reloader.audit import terminal
from reloader.audit.controller import Controller
from reloader.audit.settings import Settings
from reloader.demo.simulation import HOST, SimulatedApiServer, review, serving
from reloader.kube.cabundles import MUTATING, VALIDATING
from reloader.kube.client import connect
from reloader.kube.credentials import Credentials
from reloader.kube.resources import ENDPOINT_SLICES, PODS, SECRETS, SERVICES, Object, Resource
from reloader.pki.issue import new_ca, serving_pair, subject_name
from reloader.pki.keys import generate_key
from reloader.pki.pair import STANDARD, Pair, PartNames
from reloader.survey.findings import State
from reloader.tls.contexts import server_context

_YEAR = timedelta(days=365)
_WIDEST = 100


async def audit_scene() -> bool:
    """Print the report, and return whether the audit found the two faults and nothing else."""
    old, ca = (
        new_ca(subject_name(name), generate_key(), _YEAR, datetime.now(UTC)) for name in ("old-ca", "ca")
    )
    async with AsyncExitStack() as stack:
        cluster = _Cluster(stack)
        await cluster.install("policy", [_leaf(ca, "policy"), _leaf(old, "policy")])
        await cluster.register(VALIDATING, "policy", ca.cert_pem, "Fail")
        await cluster.install("injector", [_leaf(ca, "injector")], PartNames("cert", "key", "ca"))
        await cluster.register(MUTATING, "injector", b"", "Ignore")
        await cluster.install("quota", [_leaf(ca, "quota")])
        await cluster.register(VALIDATING, "quota", ca.cert_pem, "Fail")
        port = await stack.enter_async_context(serving(cluster.api.handle))

        async def credentials() -> Credentials:
            return Credentials(f"http://{HOST}:{port}", is_service_account=True)  # No port-forward is needed.

        settings = Settings(namespace=None, sync_period=_YEAR, metrics_address=None, context="demo")
        async with connect(credentials) as client:
            report = await Controller(settings, client).audit()
    terminal.show(report, min(shutil.get_terminal_size((_WIDEST, 0)).columns, _WIDEST))
    return [each.state is State.OK for each in report.decisions] == [False, False, True]


def _leaf(ca: Pair, name: str) -> Pair:
    leaf = serving_pair(ca, generate_key(), [f"{name}.{name}.svc"], _YEAR / 4, datetime.now(UTC))
    return Pair(leaf.chain, leaf.key, ca.chain)


class _Cluster:
    """Each webhook has a namespace and a Service of its own name."""

    def __init__(self, stack: AsyncExitStack) -> None:
        self.api, self._stack = SimulatedApiServer(), stack

    async def install(self, name: str, served: list[Pair], keys: PartNames = STANDARD) -> None:
        """Start a replica for each pair, and put the first pair in the Secret."""

        async def put(resource: Resource, called: str, **fields: object) -> None:
            owners = (
                [{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name}] if resource is PODS else []
            )
            metadata = {"namespace": name, "name": called, "ownerReferences": owners}
            await self.api.put(resource, {"metadata": metadata, **fields})

        await put(SERVICES, name, spec={"selector": {"app": name}, "ports": [{"port": 443}]})
        await put(SECRETS, "tls", data={key: _base64(value) for key, value in served[0].parts(keys).items()})
        spec = {
            "containers": [{"volumeMounts": [{"name": "tls"}]}],
            "volumes": [{"name": "tls", "secret": {"secretName": "tls"}}],
        }
        for index, pair in enumerate(served):
            pod = f"{name}-{index}"
            port = await self._stack.enter_async_context(serving(review, server_context(pair)))
            endpoint = {"addresses": [HOST], "targetRef": {"kind": "Pod", "name": pod}}
            await put(PODS, pod, spec=spec)
            await put(ENDPOINT_SLICES, pod, addressType="IPv4", ports=[{"port": port}], endpoints=[endpoint])

    async def register(self, kind: Resource, name: str, ca_bundle: bytes, failure_policy: str) -> None:
        webhook: Object = {
            "name": f"{name}.example.com",
            "clientConfig": {"service": {"namespace": name, "name": name}, "caBundle": _base64(ca_bundle)},
            "rules": [{"resources": ["deployments"]}],
            "failurePolicy": failure_policy,
        }
        await self.api.put(kind, {"metadata": {"name": name}, "webhooks": [webhook]})


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
