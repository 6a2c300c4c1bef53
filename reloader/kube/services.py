"""The way from the API server to a webhook's pods: its Service, that port, and a ready endpoint."""

from dataclasses import dataclass

from reloader.errors import Fault, Reason
from reloader.kube.cabundles import ServicePort
from reloader.kube.client import Client
from reloader.kube.resources import ENDPOINT_SLICES, SERVICES, Object, Query


@dataclass(frozen=True)
class Endpoint:
    address: str
    port: int
    is_ready: bool


async def find_endpoints(client: Client, called: ServicePort) -> list[Endpoint] | Fault:
    """Where the API server's calls go, or why they go nowhere. An ExternalName counts as one endpoint."""
    service = await client.get(SERVICES, called.name, called.namespace)
    if service is None:
        remedy = "create it, or correct the name and namespace under `service` in the webhook"
        return Fault(Reason.NO_SERVICE, f"{called} does not exist", remedy)
    spec = service["spec"]
    if spec.get("type") == "ExternalName":
        return [Endpoint(spec["externalName"], called.port, is_ready=True)]
    ports = {each["port"]: each for each in spec.get("ports") or []}
    if called.port not in ports:
        cause = f"{called} has no port {called.port}, only {', '.join(map(str, ports)) or 'none'}"
        return Fault(Reason.WRONG_PORT, cause, "add that port, or set `service.port` in the webhook")
    query = Query(ENDPOINT_SLICES, called.namespace, f"kubernetes.io/service-name={called.name}")
    return _ready_or_why_not(called, ports[called.port], (await client.list(query)).items)


def _ready_or_why_not(called: ServicePort, port: Object, slices: list[Object]) -> list[Endpoint] | Fault:
    endpoints = [
        Endpoint(
            endpoint["addresses"][0], target["port"], endpoint.get("conditions", {}).get("ready") is not False
        )
        for each in slices
        for target in each.get("ports") or []
        if target.get("port") and target.get("name", "") == port.get("name", "")
        for endpoint in each.get("endpoints") or []
    ]
    if any(each.is_ready for each in endpoints):
        return endpoints
    if endpoints:
        cause = f"none of the {len(endpoints)} endpoints of {called} is ready"
        return Fault(Reason.NO_ENDPOINTS, cause, "see why with `kubectl describe pod`")
    if any(each.get("endpoints") for each in slices):
        cause = f"the pods of {called} have no port named {port.get('targetPort')}"
        return Fault(Reason.WRONG_PORT, cause, "correct the Service's `targetPort`")
    return Fault(Reason.NO_ENDPOINTS, f"{called} has no endpoints", "start its pods, or correct its selector")
