"""Read the endpoints behind some entries, and make one round of handshakes with them."""

import asyncio
from collections.abc import Collection

from reloader.errors import Fault, Reason, ReloaderError, interpreting
from reloader.kube.cabundles import Entry, ServicePort
from reloader.kube.client import Client
from reloader.kube.resources import ENDPOINT_SLICES, SERVICES, Query, is_namespace
from reloader.webhooks.dialler import Dialler
from reloader.webhooks.routes import Endpoint, Route, is_external, route_of
from reloader.webhooks.served import Served

ROUND_SECONDS = 10.0
ROUND_SOCKETS = 32
MOST_ENDPOINTS = 1000
_MOST_SLICE_BYTES = 4 * 1024 * 1024


async def observe(
    client: Client, entries: Collection[Entry], *, is_inside: bool, seconds: float = ROUND_SECONDS
) -> dict[Entry, Served]:
    """Return what each entry's replicas serve, within `seconds`. A failure becomes a `Served.gap`."""
    by_server = {entry.server: entry for entry in entries}
    async with Dialler(client, is_inside=is_inside, sockets=ROUND_SOCKETS) as dialler:
        found = await asyncio.gather(*(_served(client, dialler, one, seconds) for one in by_server.values()))
    served = dict(zip(by_server, found, strict=True))
    return {entry: served[entry.server] for entry in entries}


async def _served(client: Client, dialler: Dialler, entry: Entry, seconds: float) -> Served:
    try:
        async with asyncio.timeout(seconds):
            with interpreting(entry.service or entry.host):
                route = await find_route(client, entry)
            return Served(route, answers=await dialler.answers(entry, route))
    except ReloaderError as error:
        return Served(unseen=error.fault)
    except TimeoutError:
        cause = f"the replicas behind {entry.service or entry.host} were not all seen in {seconds:g} s"
        return Served(unseen=Fault(Reason.UNREACHABLE, cause))


async def find_route(client: Client, entry: Entry) -> Route:
    """Read where the API server's calls go, or why they go nowhere. Raises ReloaderError."""
    if entry.service:
        return await route_of_service(client, entry.service)
    if entry.fault:
        return Route(fault=entry.fault)
    return Route((Endpoint(entry.host, entry.port, is_external=True),))


async def route_of_service(client: Client, called: ServicePort) -> Route:
    # A webhook may name anything as its Service. What is not a DNS label cannot exist, or go in a selector.
    can_exist = is_namespace(called.namespace) and is_namespace(called.name)
    service = await client.get(SERVICES, called.name, called.namespace) if can_exist else None
    if service is None or is_external(service):
        return route_of(called, service, [])
    labels = f"kubernetes.io/service-name={called.name}"
    query = Query(ENDPOINT_SLICES, called.namespace, labels, from_cache=True, max_bytes=_MOST_SLICE_BYTES)
    route = route_of(called, service, (await client.list(query)).items)
    if len(route.endpoints) > MOST_ENDPOINTS:
        cause = f"{called} has {len(route.endpoints):,} endpoints, and we dial at most {MOST_ENDPOINTS:,}"
        raise ReloaderError(Reason.TOO_LARGE, cause, "narrow its selector")
    return route
