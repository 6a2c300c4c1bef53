"""A simulated API server: just enough list and watch for the sidecar."""

import asyncio
import json
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime

from aiohttp import web

from reloader.kube.resources import Object, Resource
from reloader.pki.info import rfc3339


class SimulatedApiServer:
    """It ignores selectors, and remembers every change."""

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
        changes = self._changes[request.path.rpartition("/")[2]]
        if "watch" not in request.query:
            latest = {item["metadata"]["name"]: item for item in changes}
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
