"""Ask the API server whether it can reach a pod: a GET, through its pod proxy, of a path that nobody serves.

The API server takes our credentials off the request, and does not verify the pod's certificate.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from reloader.errors import Reason, ReloaderError
from reloader.kube.failures import Action, refusal
from reloader.kube.resources import PODS, Object
from reloader.survey.discovery import Discovery
from reloader.survey.observations import ProxyResult
from reloader.text import shortened
from reloader.webhooks.routes import Endpoint

PATH = "/webhook-cert-reloader-audit"
SILENCE_SECONDS = 5.0
#: `Discovery.missed` has a denial under this key.
POD_PROXY = "get pods/proxy"

_AT_ONCE = 64
_OWN_ERROR = "error trying to reach service: "
_LONGEST_WORDS = 300
#: A gateway in front of the API server sends these codes too, so they are not taken for the pod's.
_AMBIGUOUS_CODES = {401, 403, 407, 429, 502, 504}


class PodProxy:
    def __init__(self, discovery: Discovery) -> None:
        self._discovery, self._slots = discovery, asyncio.Semaphore(_AT_ONCE)

    async def ask(self, endpoints: Iterable[Endpoint]) -> dict[Endpoint, ProxyResult]:
        """Return a result for each ready pod of which the API server gave evidence."""
        pods = [endpoint for endpoint in endpoints if endpoint.pod and endpoint.is_ready]
        found = await asyncio.gather(
            *(self._discovery.shared(self._ask_once, one.pod, one.port) for one in pods)
        )
        return {endpoint: proxied for endpoint, proxied in zip(pods, found, strict=True) if proxied}

    async def _ask_once(self, pod: str, port: int) -> ProxyResult | None:
        async with self._slots:
            try:
                return await self._get("https", pod, port)
            except TimeoutError:
                pass
            # A slow handler is silent too. Plain HTTP to a TLS port is turned away before any handler.
            try:
                plain = await self._get("http", pod, port)
            except TimeoutError:
                return ProxyResult(False, f"no answer in {SILENCE_SECONDS:g} s")
            return ProxyResult(True) if plain and plain.is_reached is None else plain

    async def _get(self, scheme: str, pod: str, port: int) -> ProxyResult | None:
        namespace, _, name = pod.partition("/")
        action = Action("get", PODS, namespace, f"{scheme}:{name}:{port}", "proxy")
        try:
            async with asyncio.timeout(SILENCE_SECONDS):
                code, status = await self._discovery.client.peek(action, PATH)
        except ReloaderError:
            return None
        if status is None:
            return None if code in _AMBIGUOUS_CODES else ProxyResult(True)
        if _is_about_the_pod_object(status):
            if (fault := refusal(action, code, status).fault).reason is Reason.FORBIDDEN:
                self._discovery.missed[POD_PROXY] = replace(fault, remedy=action.grant)
            return None
        return _from_status(code, str(status.get("message", "")))


def _is_about_the_pod_object(status: Object) -> bool:
    details = status.get("details")
    return isinstance(details, dict) and details.get("kind") == PODS.plural


def _from_status(code: int, message: str) -> ProxyResult | None:
    if not message.startswith(_OWN_ERROR):
        # An aggregated server refuses a stranger with a Status of its own.
        is_the_pods = code == 404 or (code == 403 and f'path "{PATH}"' in message)
        return ProxyResult(True) if is_the_pods else None
    words = shortened(message.removeprefix(_OWN_ERROR), _LONGEST_WORDS)
    if "tls:" in words:
        return ProxyResult(True)
    return ProxyResult(False if "dial tcp" in words else None, words)
