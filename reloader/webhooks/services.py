"""Read a webhook's Service and its EndpointSlices."""

from reloader.errors import Reason, ReloaderError
from reloader.kube.cabundles import Entry, ServicePort
from reloader.kube.client import Client
from reloader.kube.resources import ENDPOINT_SLICES, SERVICES, Query, is_namespace
from reloader.webhooks.routes import Endpoint, Route, is_external, route_of

MOST_ENDPOINTS = 1000
_MOST_SLICE_BYTES = 4 * 1024 * 1024


async def find_route(client: Client, entry: Entry) -> Route:
    """Where the API server's calls go, or why they go nowhere. Raises ReloaderError."""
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
