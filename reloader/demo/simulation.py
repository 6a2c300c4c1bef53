"""Run the real sidecar, a real TLS webhook and its callers against a simulated API server."""

import asyncio
import base64
import json
import os
import ssl
import sys
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import aiohttp
from aiohttp import web

from reloader.errors import Reason, ReloaderError
from reloader.kube.cabundles import VALIDATING
from reloader.kube.resources import SECRETS, Object, Resource
from reloader.pki.info import rfc3339
from reloader.pki.pair import Pair
from reloader.pki.pem import write_certificates
from reloader.tasks import Background
from reloader.tls.client import ClientContext
from reloader.tls.watcher import CertWatcher

HOST = "127.0.0.1"
_LABELS = {"name": "webhook", "managed-by": "secrets-manager", "manager-identity": "demo"}
#: A release runs the demo under emulation too, where a start takes many times as long.
_PATIENCE_SECONDS = 60


class SimulatedApiServer:
    """Serves just enough get, list and watch for the sidecar and the audit. It ignores selectors."""

    def __init__(self) -> None:
        self._changes: dict[str, list[Object]] = defaultdict(list)
        self._changed = asyncio.Condition()

    async def put(self, resource: Resource, item: Object) -> None:
        changes = self._changes[resource.plural]
        stamps = {"creationTimestamp": rfc3339(datetime.now(UTC)), "resourceVersion": str(len(changes) + 1)}
        changes.append(item | {"metadata": item["metadata"] | stamps})
        async with self._changed:
            self._changed.notify_all()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.path.partition("/v1/")[2].split("/")
        namespace, (plural, *name) = (path[1], path[2:]) if path[0] == "namespaces" else (None, path)
        changes = self._changes[plural]
        if "watch" not in request.query:
            here = (item for item in changes if item["metadata"].get("namespace") == namespace)
            latest = {item["metadata"]["name"]: item for item in here}
            if name:
                return web.json_response(latest.get(name[0]), status=200 if name[0] in latest else 404)
            return web.json_response(
                {"metadata": {"resourceVersion": str(len(changes))}, "items": [*latest.values()]}
            )
        stream = web.StreamResponse()
        await stream.prepare(request)
        sent = int(request.query["resourceVersion"])
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(int(request.query["timeoutSeconds"])):
                while True:
                    async with self._changed:
                        while sent == len(changes):
                            await self._changed.wait()
                    await stream.write(
                        json.dumps({"type": "MODIFIED", "object": changes[sent]}).encode() + b"\n"
                    )
                    sent += 1
        return stream


class Simulation:
    def __init__(self, show: Callable[[str, str], None]) -> None:
        self.requests = self.failures = 0
        self._show = show
        self._api = SimulatedApiServer()
        self._secrets = 0
        self._heard: list[str] = []

    async def write_secret(self, files: Mapping[str, bytes]) -> None:
        """Add a Secret with the same labels as the last, as Gardener does for each rotation."""
        self._secrets += 1
        metadata = {"name": f"webhook-{self._secrets:02}", "namespace": "demo", "labels": _LABELS}
        data = {name: base64.b64encode(value).decode() for name, value in files.items()}
        await self._api.put(SECRETS, {"metadata": metadata, "data": data})

    async def write_ca_bundle(self, cas: Sequence[Pair]) -> None:
        roots = [ca.leaf for ca in cas]
        self._client_tls = ClientContext(roots)
        config = {"url": f"https://{HOST}", "caBundle": base64.b64encode(write_certificates(roots)).decode()}
        await self._api.put(
            VALIDATING, {"metadata": {"name": "demo"}, "webhooks": [{"clientConfig": config}]}
        )

    async def until_served(self, pair: Pair) -> None:
        await self._until(lambda: self._watcher.current == pair.info, f"the webhook to serve {pair.info}")
        self._show("webhook", f"serves {pair.info.fingerprint[:11]}, {pair.info.key_type}, with no restart")

    async def until_logged(self, reason: Reason) -> None:
        await self._until(lambda: reason in self._heard, f"the sidecar to log {reason}")
        self._heard.clear()

    async def admit(self, count: int) -> None:
        """Wait until this many more requests have been made."""
        goal = self.requests + count
        await self._until(lambda: self.requests >= goal, f"{count} requests")

    @asynccontextmanager
    async def running(self, **variables: str) -> AsyncIterator[None]:
        """Start everything, on loopback. The first Secret and the caBundle must be written."""
        async with AsyncExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="demo-")))
            api_port = await stack.enter_async_context(serving(self._api.handle))
            await stack.enter_async_context(self._sidecar(folder, api_port, variables))
            await self._until((folder / "certs/tls.key").exists, "the sidecar's first pair")
            self._watcher = await stack.enter_async_context(CertWatcher(folder / "certs"))
            self._port = await stack.enter_async_context(serving(review, self._watcher.context))
            await stack.enter_async_context(Background(self._call_webhook, self._call_webhook))
            yield

    @asynccontextmanager
    async def _sidecar(
        self, folder: Path, api_port: int, variables: Mapping[str, str]
    ) -> AsyncIterator[None]:
        kubeconfig = {
            "current-context": "demo",
            "contexts": [{"name": "demo", "context": {"cluster": "demo", "namespace": "demo"}}],
            "clusters": [{"name": "demo", "cluster": {"server": f"http://{HOST}:{api_port}"}}],
        }
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        settings = {"SERVER_SECRET_NAME": "webhook", "IDENTITY": "demo", "CERT_DIR": "certs", **variables}
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RELOADER_")}
        environment |= {f"RELOADER_{name}": value for name, value in settings.items()}
        sidecar = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "reloader", "run", "--log-format=json"),
            *("--metrics-address=off", "--probe-address=off"),
            env=environment | {"KUBECONFIG": str(folder / "kubeconfig")},
            cwd=folder,
            stderr=asyncio.subprocess.PIPE,
        )
        relay = asyncio.create_task(self._relay_log(sidecar))
        try:
            yield
        finally:
            with suppress(ProcessLookupError):
                sidecar.terminate()
            await sidecar.wait()
            await relay

    async def _relay_log(self, sidecar: asyncio.subprocess.Process) -> None:
        assert sidecar.stderr
        async for line in sidecar.stderr:
            record = json.loads(line) if line.startswith(b"{") else {"message": line.decode().rstrip()}
            self._show("sidecar", record["message"])
            self._heard.append(record.get("reason", ""))

    async def _call_webhook(self) -> None:
        """Call the webhook over a new connection each time, since keep-alive would hide a bad certificate."""
        connector = aiohttp.TCPConnector(force_close=True)
        async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(5)) as session:
            while True:
                body = {"request": {"uid": str(self.requests)}}
                try:
                    url = f"https://{HOST}:{self._port}/validate"
                    async with session.post(url, json=body, ssl=self._client_tls) as reply:
                        allowed = (await reply.json())["response"]["allowed"]
                except (aiohttp.ClientError, OSError):
                    allowed = False
                self.requests += 1
                self.failures += not allowed

    async def _until(self, condition: Callable[[], bool], what: str) -> None:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                while not condition():
                    await asyncio.sleep(0.01)
        except TimeoutError:
            raise ReloaderError(Reason.WAITING, f"the demo gave up waiting for {what}") from None


async def review(request: web.BaseRequest) -> web.StreamResponse:
    try:
        uid = (await request.json())["request"]["uid"]
    except ConnectionError:  # The callers are stopped in mid-request.
        return web.Response(status=400)
    response = {"uid": uid, "allowed": True}
    return web.json_response(
        {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    )


@asynccontextmanager
async def serving(
    handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], context: ssl.SSLContext | None = None
) -> AsyncIterator[int]:
    runner = web.ServerRunner(web.Server(handler), shutdown_timeout=0.05)
    await runner.setup()
    try:
        await web.TCPSite(runner, HOST, 0, ssl_context=context).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
