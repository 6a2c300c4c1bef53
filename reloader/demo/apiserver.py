"""A simulated API server: just enough get, list and watch for the sidecar and the audit."""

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
