"""Read webhooks, and follow each to its Service, its pods and their Secrets."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from reloader.errors import Fault, Reason, ReloaderError, interpreting
from reloader.kube.cabundles import KINDS, Entry, Reference, ServicePort
from reloader.kube.client import Client
from reloader.kube.resources import PODS, SECRETS, WORKLOADS, Object, Query, Resource
from reloader.progress import Show, silent
from reloader.survey.observations import WebhookBackend
from reloader.survey.pods import Mount, Pod
from reloader.survey.secrets import Secret, read_secret
from reloader.survey.webhooks import Webhook, webhooks_in
from reloader.webhooks.observe import find_route, route_of_service
from reloader.webhooks.routes import Route

#: A Reference with this name stands for every object of its kind.
EVERY = "*"
MOST_SECRETS = 32
REQUESTS_AT_ONCE = 32

#: The objects that call a server, by kind and then by name.
Cached = Mapping[Resource, Mapping[str, Object]]

_T = TypeVar("_T")


class Discovery:
    """Reads each thing once, a bounded number at a time. A failed read is returned, so that the rest goes on.

    A kind that is in `cached` is not listed.
    """

    def __init__(self, client: Client, show: Show = silent, cached: Cached | None = None) -> None:
        self.client, self._show, self._cached = client, show, cached or {}
        self._slots = asyncio.Semaphore(REQUESTS_AT_ONCE)
        self._results: dict[Hashable, asyncio.Future[Any]] = {}
        self._waits: dict[object, tuple[str, datetime | None]] = {}
        #: The first error of each optional read that failed, by its right, such as `get secrets`.
        self.missed: dict[str, Fault] = {}

    async def webhooks(
        self, references: Sequence[Reference] = ()
    ) -> tuple[list[Webhook], dict[Reference, Fault]]:
        """Return the webhooks in these objects, or in all, and a fault for each object that was not read."""
        references = references or [Reference(kind, EVERY) for kind in KINDS]
        results = await asyncio.gather(*(self._read(one, self._webhooks_in, one) for one in references))
        webhooks, unread = dict[Hashable, Webhook](), dict[Reference, Fault]()
        for reference, result in zip(references, results, strict=True):
            found, faults = ([], {reference: result}) if isinstance(result, Fault) else result
            webhooks |= {one.key: one for one in found}  # An object may be named alone and by its kind.
            unread |= faults
        return list(webhooks.values()), unread

    async def backend(self, entry: Entry) -> WebhookBackend:
        if not (called := entry.service):
            return WebhookBackend(route=await find_route(self.client, entry))
        route = await self._read(called, route_of_service, self.client, called)
        if isinstance(route, Fault):
            return WebhookBackend(route=Route(), unseen=route)
        pods = await self.pods(called.namespace, route.selector) if route.selector else None
        mounts = {
            f"{mount.namespace or called.namespace}/{mount.secret}": mount
            for pod in pods or ()
            for mount in pod.mounts
        }
        names = list(mounts)
        if names[MOST_SECRETS:]:
            cause = f"the pods of {called} use {len(names):,} Secrets, and we read the first {MOST_SECRETS}"
            self.missed.setdefault(f"get {SECRETS}", Fault(Reason.TOO_LARGE, cause, "mount fewer"))
        secrets = await asyncio.gather(*(self._secret(name, mounts[name]) for name in names[:MOST_SECRETS]))
        unread = (Secret(name=name, mount=mounts[name], exists=None) for name in names[MOST_SECRETS:])
        return WebhookBackend(route=route, pods=pods, secrets=(*secrets, *unread))

    async def current_route(self, called: ServicePort) -> Route | None:
        """Read a Service's route afresh. Return None if that fails."""
        route = await self._attempt(called, route_of_service, self.client, called)
        return None if isinstance(route, Fault) else route

    async def pods(self, namespace: str, selector: Mapping[str, str]) -> tuple[Pod, ...] | None:
        """Return the matching pods, newest first, or else the templates of the workloads that match.

        An empty selector matches all. The result is None if a list fails.
        """
        labels = ",".join(f"{name}={value}" for name, value in sorted(selector.items()))
        query = Query(PODS, namespace, labels, from_cache=True)
        for each in (query, *(Query(kind, namespace) for kind in WORKLOADS)):
            pods = self._noted("list", each.resource, await self._read(each, self._list_pods, each))
            if isinstance(pods, Fault):
                return None
            if matching := [one for one in pods if each is query or selector.items() <= one.labels.items()]:
                return tuple(matching)
        return ()

    async def listed(self, query: Query) -> list[Object]:
        """Return the objects that match, or none if they cannot be listed."""
        found = self._noted("list", query.resource, await self._read(query, self.client.list, query))
        return [] if isinstance(found, Fault) else found.items

    async def get(self, resource: Resource, name: str, namespace: str | None = None) -> Object | Fault | None:
        """Return the object, the reason why it cannot be read, or None if it does not exist."""
        found = await self._read(f"{resource.kind} {name}", self.client.get, resource, name, namespace)
        return self._noted("get", resource, found)

    async def shared(self, work: Callable[..., Awaitable[_T]], *arguments: Hashable) -> _T:
        """Run `work(*arguments)` once, however many callers ask for it."""
        if (work, arguments) not in self._results:
            self._results[work, arguments] = asyncio.ensure_future(work(*arguments))
        result: _T = await self._results[work, arguments]
        return result

    @contextmanager
    def waiting_for(self, subject: object, seconds: float | None = None) -> Iterator[None]:
        """Count the block as a wait. The progress line names the oldest wait that is under way."""
        token, until = object(), datetime.now(UTC) + timedelta(seconds=seconds) if seconds else None
        self._waits[token] = str(subject), until
        self._show_oldest_wait()
        try:
            yield
        finally:
            del self._waits[token]
            self._show_oldest_wait()

    def _show_oldest_wait(self) -> None:
        subject, until = next(iter(self._waits.values()), (None, None))
        others = f" and {len(self._waits) - 1} more" if len(self._waits) > 1 else ""
        self._show(f"Waiting for {subject}{others}" if subject else "Checking what was read", until)

    async def _read(
        self, subject: Hashable, read: Callable[..., Awaitable[_T]], *arguments: Hashable
    ) -> _T | Fault:
        return await self.shared(self._attempt, subject, read, *arguments)

    async def _attempt(
        self, subject: Hashable, read: Callable[..., Awaitable[_T]], *arguments: Hashable
    ) -> _T | Fault:
        try:
            with self.waiting_for(subject), interpreting(subject):
                async with self._slots:
                    return await read(*arguments)
        except ReloaderError as error:
            return error.fault

    def _noted(self, verb: str, resource: Resource, found: _T) -> _T:
        if isinstance(found, Fault):
            self.missed.setdefault(f"{verb} {resource}", found)
        return found

    async def _webhooks_in(self, reference: Reference) -> tuple[list[Webhook], dict[Reference, Fault]]:
        webhooks, faults, exists = [], {}, reference.name == EVERY
        async for item in self._objects(reference):
            listed, exists = Reference(reference.resource, item["metadata"]["name"]), True
            try:
                with interpreting(listed):
                    webhooks += webhooks_in(listed, item)
            except ReloaderError as error:
                faults[listed] = error.fault
        if not exists:
            remedy = f"see `kubectl get {reference.resource.plural}` for those that do"
            raise ReloaderError(Reason.NOT_FOUND, f"{reference} does not exist", remedy)
        return webhooks, faults

    async def _objects(self, reference: Reference) -> AsyncIterator[Object]:
        cached, is_every = self._cached.get(reference.resource), reference.name == EVERY
        if cached is not None and (is_every or reference.name in cached):
            for name in sorted(cached) if is_every else [reference.name]:
                yield cached[name]
            return
        every = Query(reference.resource, managed_fields=True, page_size=reference.kind.page_size)
        async for page in self.client.pages(every if is_every else reference.query):
            for item in page.items:
                yield item

    async def _list_pods(self, query: Query) -> list[Pod]:
        items = (await self.client.list(query)).items
        if query.resource is not PODS:
            return [Pod.template_of(query.resource.kind, item) for item in items]
        items.sort(key=lambda item: item["metadata"]["creationTimestamp"], reverse=True)
        # A chart's finished Jobs often carry the same labels as its server.
        return [Pod.of(item) for item in items if item.get("status", {}).get("phase") != "Succeeded"]

    async def _secret(self, name: str, mount: Mount) -> Secret:
        found = self._noted("get", SECRETS, await self._read(f"Secret {name}", self._get_secret, name, mount))
        return Secret(name=name, mount=mount, exists=None) if isinstance(found, Fault) else found

    async def _get_secret(self, name: str, mount: Mount) -> Secret:
        item = await self.client.get(SECRETS, mount.secret, name.partition("/")[0], managed_fields=True)
        return read_secret(item, mount) if item else Secret(name=name, mount=mount, exists=False)
