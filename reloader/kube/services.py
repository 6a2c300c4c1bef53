"""Read a webhook's Service and its EndpointSlices."""

from reloader.kube.cabundles import ServicePort
from reloader.kube.client import Client
from reloader.kube.resources import ENDPOINT_SLICES, SERVICES, Query, is_namespace
from reloader.kube.routes import Route, is_external, route_of


async def find_route(client: Client, called: ServicePort) -> Route:
    """Where the API server's calls go, or why they go nowhere. Raises ApiError."""
    # A webhook may name anything as its Service. What is not a DNS label cannot exist, or go in a selector.
    can_exist = is_namespace(called.namespace) and is_namespace(called.name)
    service = await client.get(SERVICES, called.name, called.namespace) if can_exist else None
    if service is None or is_external(service):
        return route_of(called, service, [])
    labels = f"kubernetes.io/service-name={called.name}"
    query = Query(ENDPOINT_SLICES, called.namespace, labels, from_cache=True)
    return route_of(called, service, (await client.list(query)).items)
