"""Follow a webhook to its Service, its pods and their Secret. It only reads, and reads each thing once."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from reloader.errors import Fault, Reason, ReloaderError, interpreting
from reloader.kube.cabundles import KINDS, Entry, Reference, ServicePort
from reloader.kube.client import Client
from reloader.kube.resources import PODS, SECRETS, WORKLOADS, Object, Query, Resource
from reloader.survey.backend import Backend
from reloader.survey.pods import Mount, Pod
from reloader.survey.secrets import Secret, read_secret
from reloader.survey.webhooks import Webhook, webhooks_in
from reloader.webhooks.routes import Route
from reloader.webhooks.services import find_route, route_of_service

#: The name in a Reference that stands for every object of its kind.
EVERY = "*"

MOST_SECRETS = 32
_REQUESTS_AT_ONCE = 16

_T = TypeVar("_T")


class Discovery:
    """One look at a cluster. What cannot be read is a value, not an error, so that the rest goes on."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._reads: dict[Hashable, asyncio.Future[Any]] = {}
        self._odd: dict[Reference, Fault] = {}
        #: What would have told more but could not be read, such as `get secrets`, and the first error.
        self.missed: dict[str, Fault] = {}

    async def webhooks(
        self, references: Sequence[Reference] = ()
    ) -> tuple[list[Webhook], dict[Reference, Fault]]:
        """Those in these objects, or in all; and why some objects could not be read."""
        references = references or [Reference(kind, EVERY) for kind in KINDS]
        found = await asyncio.gather(*(self._once(self._webhooks_in, each) for each in references))
        unread = {
            which: each for which, each in zip(references, found, strict=True) if isinstance(each, Fault)
        }
        odd = {
            which: fault
            for which, fault in self._odd.items()
            if which in references or Reference(which.resource, EVERY) in references
        }
        # An object may be named both alone and by its kind.
        hooks = (hook for listed in found if not isinstance(listed, Fault) for hook in listed)
        return list({(hook.reference, hook.entry.pointer): hook for hook in hooks}.values()), unread | odd

    async def backend(self, entry: Entry) -> Backend:
        if not (called := entry.service):
            return Backend(route=await find_route(self._client, entry))
        route = await self._once(self._route, called)
        if isinstance(route, Fault):
            return Backend(route=Route(), unseen=route)
        pods = await self.pods(called.namespace, route.selector) if route.selector else None
        mounts = {
            (one.namespace or called.namespace, one.secret): one for pod in pods or () for one in pod.mounts
        }
        if len(mounts) > MOST_SECRETS:
            cause = f"the pods of {called} use {len(mounts):,} Secrets, and we read the first {MOST_SECRETS}"
            self.missed.setdefault(f"get {SECRETS}", Fault(Reason.TOO_LARGE, cause, "mount fewer"))
        secrets = [
            await self._secret(namespace, mount) if number < MOST_SECRETS else _unread(namespace, mount)
            for number, ((namespace, _), mount) in enumerate(mounts.items())
        ]
        return Backend(route=route, pods=pods, secrets=tuple(secrets))

    async def route_now(self, called: ServicePort) -> Route | None:
        """Read again, since pods come and go. None if that fails."""
        async with self._slots:
            with suppress(ReloaderError), interpreting(called):
                return await self._route(called)
        return None

    async def listed(self, query: Query) -> list[Object]:
        """Any other list that would tell more. Empty if it cannot be read."""
        found = self._noted("list", query.resource, await self._once(self._client.list, query))
        return [] if isinstance(found, Fault) else found.items

    async def get(self, resource: Resource, name: str, namespace: str | None = None) -> Object | Fault | None:
        """Any other object that would tell more. None if it does not exist."""
        return self._noted("get", resource, await self._once(self._client.get, resource, name, namespace))

    async def shared(self, work: Callable[..., Awaitable[_T]], *arguments: Hashable) -> _T:
        """Run `work(self, *arguments)` once, however many webhooks ask for it."""
        if (work, arguments) not in self._reads:
            self._reads[work, arguments] = asyncio.ensure_future(work(self, *arguments))
        result: _T = await self._reads[work, arguments]
        return result

    async def _once(self, read: Callable[..., Awaitable[_T]], *arguments: Hashable) -> _T | Fault:
        async def attempt() -> _T | Fault:
            try:
                async with self._slots:
                    with interpreting(arguments[-1]):
                        return await read(*arguments)
            except ReloaderError as error:
                return error.fault

        if (read, arguments) not in self._reads:
            self._reads[read, arguments] = asyncio.ensure_future(attempt())
        found: _T | Fault = await self._reads[read, arguments]
        return found

    def _noted(self, verb: str, resource: Resource, found: _T) -> _T:
        if isinstance(found, Fault):
            self.missed.setdefault(f"{verb} {resource}", found)
        return found

    async def _webhooks_in(self, reference: Reference) -> list[Webhook] | Fault:
        kind, is_every = reference.resource, reference.name == EVERY
        every = Query(kind, managed_fields=True, page_size=reference.kind.page_size)
        found, exists = [], is_every
        async for page in self._client.pages(every if is_every else reference.query):
            for item in page.items:
                listed = Reference(kind, item["metadata"]["name"])
                try:
                    with interpreting(listed):
                        found += webhooks_in(listed, item)
                except ReloaderError as error:
                    self._odd[listed] = error.fault
                exists = True
        remedy = f"see `kubectl get {kind.plural}` for those that do"
        return found if exists else Fault(Reason.NOT_FOUND, f"{reference} does not exist", remedy)

    async def _route(self, called: ServicePort) -> Route:
        return await route_of_service(self._client, called)

    async def pods(self, namespace: str, selector: Mapping[str, str]) -> tuple[Pod, ...] | None:
        """As in `Backend.pods`. An empty selector matches all."""
        labels = ",".join(f"{name}={value}" for name, value in sorted(selector.items()))
        query = Query(PODS, namespace, labels, from_cache=True)
        pods = self._noted("list", PODS, await self._once(self._list_pods, query))
        if isinstance(pods, Fault):
            return None
        for kind in () if pods else WORKLOADS:
            templates = self._noted("list", kind, await self._once(self._templates, Query(kind, namespace)))
            if isinstance(templates, Fault):
                return None
            if matching := tuple(each for each in templates if selector.items() <= each.labels.items()):
                return matching
        return pods

    async def _list_pods(self, query: Query) -> tuple[Pod, ...]:
        pods = (await self._client.list(query)).items
        pods.sort(key=lambda each: each["metadata"]["creationTimestamp"], reverse=True)
        # A chart's finished Jobs often carry the same labels as its server.
        return tuple(Pod.of(each) for each in pods if each.get("status", {}).get("phase") != "Succeeded")

    async def _templates(self, query: Query) -> list[Pod]:
        return [Pod.template_of(query.resource.kind, each) for each in (await self._client.list(query)).items]

    async def _secret(self, namespace: str, mount: Mount) -> Secret:
        found = self._noted("get", SECRETS, await self._once(self._read_secret, namespace, mount))
        if isinstance(found, Secret):
            return found
        return replace(_unread(namespace, mount), exists=None if found else False)

    async def _read_secret(self, namespace: str, mount: Mount) -> Secret | None:
        item = await self._client.get(SECRETS, mount.secret, namespace, managed_fields=True)
        return read_secret(item, mount) if item else None


def _unread(namespace: str, mount: Mount) -> Secret:
    return Secret(name=f"{namespace}/{mount.secret}", mount=mount, exists=None)
