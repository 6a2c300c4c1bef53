"""Ask the API server whether it can reach a pod: a GET, through its pod proxy, of a path that nobody serves.

The API server takes our credentials off the request, and does not verify the pod's certificate.
"""

import asyncio
from dataclasses import replace
from typing import Self

from reloader.errors import Fault, Reason, ReloaderError
from reloader.kube.client import Client
from reloader.kube.failures import Action, refusal
from reloader.kube.resources import PODS, Object
from reloader.survey.evidence import Reach
from reloader.text import shortened
from reloader.webhooks.routes import Endpoint, Route

PATH = "/webhook-cert-reloader-audit"
SILENCE_SECONDS = 5.0

_AT_ONCE = 64
_OWN_ERROR = "error trying to reach service: "
_LONGEST_WORDS = 300
#: What stands in front of an API server says these too, so they are not taken for the pod's.
_AMBIGUOUS_CODES = {401, 403, 407, 429, 502, 504}


class PodProxy:
    """For one audit. Leaving it ends the requests that are still under way."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._asked: dict[tuple[str, int], asyncio.Task[Reach | None]] = {}
        #: Why we may not ask, if we were told so.
        self.denial: Fault | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if running := [task for task in self._asked.values() if task.cancel()]:
            await asyncio.wait(running)

    async def reaches(self, route: Route) -> dict[Endpoint, Reach]:
        """For the ready pods of which the API server gave evidence."""
        asked = {one: self._once(one.pod, one.port) for one in route.endpoints if one.pod and one.is_ready}
        return {endpoint: reach for endpoint, task in asked.items() if (reach := await asyncio.shield(task))}

    def _once(self, pod: str, port: int) -> asyncio.Task[Reach | None]:
        if (pod, port) not in self._asked:
            self._asked[pod, port] = asyncio.create_task(self._reach(pod, port))
        return self._asked[pod, port]

    async def _reach(self, pod: str, port: int) -> Reach | None:
        async with self._slots:
            try:
                return await self._get("https", pod, port)
            except TimeoutError:
                pass
            # A slow handler is silent too. Plain HTTP to a TLS port is turned away before any handler.
            try:
                plain = await self._get("http", pod, port)
            except TimeoutError:
                return Reach(False, f"no answer in {SILENCE_SECONDS:g} s")
            return Reach(True) if plain and plain.is_reached is None else plain

    async def _get(self, scheme: str, pod: str, port: int) -> Reach | None:
        namespace, _, name = pod.partition("/")
        action = Action("get", PODS, namespace, f"{scheme}:{name}:{port}", "proxy")
        try:
            async with asyncio.timeout(SILENCE_SECONDS):
                code, status = await self._client.peek(action, PATH)
        except ReloaderError:
            return None
        if status is None:
            return None if code in _AMBIGUOUS_CODES else Reach(True)
        if _is_about_the_pod_object(status):
            if (fault := refusal(action, code, status).fault).reason is Reason.FORBIDDEN:
                self.denial = replace(fault, remedy=action.grant)
            return None
        return _from_status(code, str(status.get("message", "")))


def _is_about_the_pod_object(status: Object) -> bool:
    details = status.get("details")
    return isinstance(details, dict) and details.get("kind") == PODS.plural


def _from_status(code: int, message: str) -> Reach | None:
    if not message.startswith(_OWN_ERROR):
        # An aggregated server refuses a stranger with a Status of its own.
        is_the_pods = code == 404 or (code == 403 and f'path "{PATH}"' in message)
        return Reach(True) if is_the_pods else None
    words = shortened(message.removeprefix(_OWN_ERROR), _LONGEST_WORDS)
    if "tls:" in words:
        return Reach(True)
    return Reach(False if "dial tcp" in words else None, words)
