"""Requests to the API server, in plain JSON. Every failure is an ApiError."""

import json
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from typing import NamedTuple

import aiohttp

from reloader.errors import Reason
from reloader.kube.clock import ServerClock
from reloader.kube.credentials import Credentials, Loader, pod_namespace
from reloader.kube.failures import WIRE_ERRORS, Action, ApiError, PathAction, refusal, unreachable
from reloader.kube.kubeconfig import default_loader
from reloader.kube.resources import Object, Query, Resource
from reloader.kube.transport import Transport
from reloader.kube.upstream import Configuration, RESTClientObject
from reloader.pki.pem import write_certificates
from reloader.tasks import Background, keeping_cancellation
from reloader.tls.contexts import as_file

MAX_EVENT_BYTES = 16 * 1024 * 1024  # etcd stores 1.5 MiB an object, and JSON escapes can multiply that.
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"

_MAX_PEEK_BYTES = 8192
_USER_AGENT = "webhook-cert-reloader"
_JSON = "application/json"
_METADATA = f"{_JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_METADATA_LIST = f"{_JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=30, connect=10)
_WATCH_TIMEOUT = aiohttp.ClientTimeout(connect=10)  # The view keeps a watch's deadline.


class Listing(NamedTuple):
    items: list[Object]
    version: str
    #: The bytes that count towards the query's `max_bytes`.
    size: int = 0


class WatchEvent(NamedTuple):
    #: ADDED, MODIFIED, DELETED or BOOKMARK.
    type: str
    item: Object


class Client:
    def __init__(self, transport: Transport, rest: RESTClientObject) -> None:
        self.transport = transport
        self.clock = ServerClock()
        self._rest = rest

    @property
    def namespace(self) -> str:
        """The namespace to use when none is configured."""
        return self.transport.credentials.namespace or pod_namespace() or "default"

    @property
    def is_inside(self) -> bool:
        """Whether we run in a pod of this cluster, and so can reach its other pods directly."""
        return self.transport.credentials.is_service_account

    async def get(
        self, resource: Resource, name: str, namespace: str | None = None, *, managed_fields: bool = False
    ) -> Object | None:
        try:
            return await self._call(
                "GET", Action("get", resource, namespace, name), managed_fields=managed_fields
            )
        except ApiError as error:
            if error.reason is Reason.NOT_FOUND:
                return None
            raise

    async def list(self, query: Query, *, metadata_only: bool = False) -> Listing:
        """Return every match, read page by page from one consistent snapshot."""
        items, size = [], 0
        async with aclosing(self.pages(query, metadata_only=metadata_only)) as pages:
            async for page in pages:
                items += page.items
                size += sum(map(query.size_of, page.items))
                if query.max_bytes and size > query.max_bytes:
                    raise ApiError(
                        Reason.TOO_LARGE,
                        f"the {query} come to over {query.max_bytes / 2**20:g} MiB",
                        "delete those that are no longer used, or select fewer",
                    )
        return Listing(items, page.version, size)

    async def pages(self, query: Query, *, metadata_only: bool = False) -> AsyncGenerator[Listing, None]:
        """Yield the matches page by page, for a caller that keeps only a little of each.

        The server counts a page in objects. One that proves too large is asked for again, with fewer.
        """
        action = Action("list", query.resource, query.namespace, selected=query.name)
        parameters, limit = _selectors(query), query.page_size
        accept = _METADATA_LIST if metadata_only else _JSON
        if query.from_cache:
            parameters["resourceVersion"] = "0"
        while True:
            body, most = bytearray(), query.page_bytes if limit > 1 else math.inf
            async with self._open("GET", action, parameters | {"limit": str(limit)}, accept=accept) as reply:
                async for chunk in reply.content.iter_any():
                    body += chunk
                    if len(body) > most:
                        break
            if len(body) > most:
                limit = max(limit // 8, 1)
                continue
            page = _json(body, query.omit)
            if page is None or "items" not in page or "metadata" not in page:
                raise _not_kubernetes(action)
            items = [kept for item in page.pop("items") or [] if (kept := _kept(item, query))]
            yield Listing(items, page["metadata"].get("resourceVersion", ""))
            if not page["metadata"].get("continue"):
                return
            parameters["continue"] = page["metadata"]["continue"]
            if len(body) < query.page_bytes // 4:
                limit = min(limit * 2, query.page_size)

    async def create(self, resource: Resource, item: Object) -> Object:
        action = Action("create", resource, item.get("metadata", {}).get("namespace"))
        return await self._call("POST", action, body=_typed(resource, item))

    async def update(
        self, resource: Resource, item: Object, subresource: str | None = None, *, metadata_only: bool = False
    ) -> Object:
        """Replace an object. A stale resourceVersion in it fails with `Reason.CONFLICT`.

        With `metadata_only` the reply holds only metadata, which spares the API server encoding the rest.
        """
        metadata, accept = item["metadata"], _METADATA if metadata_only else _JSON
        action = Action("update", resource, metadata.get("namespace"), metadata["name"], subresource)
        return await self._call("PUT", action, body=_typed(resource, item), accept=accept)

    async def patch(
        self, resource: Resource, name: str, namespace: str | None, patch: object, kind: str = MERGE_PATCH
    ) -> Object:
        return await self._call("PATCH", Action("patch", resource, namespace, name), body=patch, kind=kind)

    async def delete(self, resource: Resource, item: Object) -> None:
        """Delete this very object, and not a successor of the same name."""
        metadata = item["metadata"]
        action = Action("delete", resource, metadata.get("namespace"), metadata["name"])
        await self._call("DELETE", action, body={"preconditions": {"uid": metadata["uid"]}})

    async def watch(self, query: Query, version: str, seconds: int) -> AsyncGenerator[WatchEvent, None]:
        """Yield the changes after `version`. The server is asked to end the stream after `seconds`."""
        action = Action("watch", query.resource, query.namespace, selected=query.name)
        parameters = _selectors(query) | {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        async with self._open("GET", action, parameters, timeout=_WATCH_TIMEOUT) as response:
            # aiohttp's own line reader fails on long lines, and a Secret makes one of 3 MB.
            pending = bytearray()
            async for chunk in response.content.iter_any():
                pending += chunk
                if len(pending) > MAX_EVENT_BYTES:
                    raise _not_kubernetes(action)
                if b"\n" in chunk:
                    *lines, pending = pending.split(b"\n")
                    for line in filter(None, lines):
                        yield _event(action, query, line)

    async def server_addresses(self) -> tuple[str, ...]:
        """Return the addresses that the API server advertises, as `host:port`."""
        async with self.open_path("/api") as response:
            reply = _json(await response.read()) or {}
        return tuple(one.get("serverAddress", "") for one in reply.get("serverAddressByClientCIDRs") or [])

    def open_path(
        self, path: str, accept: str = _JSON
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """GET a path that names no object, such as /metrics."""
        return self._open("GET", PathAction(path), accept=accept)

    async def peek(self, action: Action, below: str) -> tuple[int, Object | None]:
        """GET a path below a proxy subresource. Return any HTTP status, and the body if it is a Status."""
        body = bytearray()
        headers = {"Accept": _JSON, "User-Agent": _USER_AGENT}
        try:
            with keeping_cancellation():
                response = await self.transport.request(
                    "GET", action.path + below, headers, timeout=_REQUEST_TIMEOUT
                )
            async with response:
                while response.content_type == _JSON and len(body) < _MAX_PEEK_BYTES:
                    if not (chunk := await response.content.read(_MAX_PEEK_BYTES)):
                        break
                    body += chunk
        except WIRE_ERRORS as error:
            raise unreachable(action, self.transport.credentials.server, error) from error
        reply = _json(body)
        return response.status, reply if reply and reply.get("kind") == "Status" else None

    async def _call(
        self,
        method: str,
        action: Action,
        body: object = None,
        kind: str = _JSON,
        accept: str = _JSON,
        managed_fields: bool = False,
    ) -> Object:
        async with self._open(method, action, None, body, kind, accept) as response:
            reply = _json(await response.read())
        if reply is None:
            raise _not_kubernetes(action)
        return _trimmed(reply, managed_fields)

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        action: Action | PathAction,
        parameters: dict[str, str] | None = None,
        body: object = None,
        kind: str = _JSON,
        accept: str = _JSON,
        timeout: aiohttp.ClientTimeout = _REQUEST_TIMEOUT,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        path, asked_at = action.path, time.monotonic()
        headers = {"Accept": accept, "Content-Type": kind, "User-Agent": _USER_AGENT}
        try:
            with keeping_cancellation():
                response = await self._rest.request(
                    method, path, parameters, headers, body, _preload_content=False, _request_timeout=timeout
                )
            self.clock.set(response.headers.get("Date"), asked_at=asked_at)
            async with response:
                if response.status >= 300:
                    status = _json(await response.read())
                    raise refusal(action, response.status, status, response.headers.get("Retry-After", ""))
                yield response
        except WIRE_ERRORS as error:
            raise unreachable(action, self.transport.credentials.server, error) from error


@asynccontextmanager
async def connect(load: Loader | None = None) -> AsyncIterator[Client]:
    """Open a client under the default credentials, or those that `load` reads. Raises ConfigError."""
    load = load or default_loader()
    transport = Transport(load, await load())
    try:
        async with Background(transport.follow):
            yield await client_on(transport)
    finally:
        await transport.close()


@asynccontextmanager
async def apart_from(client: Client) -> AsyncIterator[Client]:
    """Open a second client under the same credentials, which shares no connection with the first."""

    async def load() -> Credentials:
        await client.transport.reload(unless_newer_than=transport.credentials)
        return client.transport.credentials

    transport = Transport(load, client.transport.credentials)
    try:
        yield await client_on(transport)
    finally:
        await transport.close()


async def client_on(transport: Transport) -> Client:
    """Build kubernetes-asyncio's REST client, with the transport in place of its aiohttp session."""
    # That session is never used, but its constructor loads all the system's CAs unless it is given a file.
    ca = transport.credentials.ca[:1]
    with as_file(write_certificates(ca)) as path:
        rest = RESTClientObject(Configuration(ssl_ca_cert=path if ca else None))
    await rest.close()
    rest.pool_manager = transport  # type: ignore[assignment]
    return Client(transport, rest)


def _selectors(query: Query) -> dict[str, str]:
    selectors = {"labelSelector": query.labels, "fieldSelector": query.fields}
    return {name: value for name, value in selectors.items() if value}


def _typed(resource: Resource, item: Object) -> Object:
    return {"apiVersion": resource.api_version, "kind": resource.kind} | item


def _trimmed(item: Object, managed_fields: bool) -> Object:
    """Drop the large managedFields unless they are wanted. An update without them leaves them as they are."""
    if not managed_fields:
        (item.get("metadata") or {}).pop("managedFields", None)
    return item


def _kept(item: Object, query: Query) -> Object | None:
    item = _trimmed(item, query.managed_fields)
    return query.keep(item) if query.keep else item


def _json(text: bytes | bytearray, omit: Sequence[str] = ()) -> Object | None:
    def pruned(mapping: Object) -> Object:
        for key in omit:
            mapping.pop(key, None)
        return mapping

    try:
        value = json.loads(text, object_hook=pruned if omit else None)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _event(action: Action, query: Query, line: bytes | bytearray) -> WatchEvent:
    event = _json(line, query.omit)
    if event is None or "type" not in event or not isinstance(event.get("object"), dict):
        raise _not_kubernetes(action)
    if event["type"] == "ERROR":  # Such as a 410, inside an HTTP 200.
        raise refusal(action, event["object"].get("code", 500), event["object"])
    if event["type"] in ("BOOKMARK", "DELETED"):
        return WatchEvent(event["type"], event["object"])
    kept = _kept(event["object"], query)
    return WatchEvent(event["type"], kept) if kept else WatchEvent("DELETED", event["object"])


def _not_kubernetes(action: Action) -> ApiError:
    return ApiError(
        Reason.API_ERROR,
        f"cannot {action}: the reply is not from Kubernetes",
        "check the address and any proxy",
    )
