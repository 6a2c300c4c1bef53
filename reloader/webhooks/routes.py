"""Work out where the API server's calls to a Service go, or why they go nowhere."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from reloader.errors import Fault, Reason
from reloader.kube.cabundles import ServicePort
from reloader.kube.resources import Object, is_namespace, is_object_name
from reloader.pki.hosts import is_loopback


@dataclass(frozen=True)
class Endpoint:
    address: str
    port: int
    is_ready: bool = True
    #: The pod is `namespace/name`, or None if the address is not known to be a pod's.
    pod: str | None = None
    #: Whether it is a URL's host or an ExternalName, and so outside the cluster's own network.
    is_external: bool = False

    @property
    def is_loopback(self) -> bool:
        return is_loopback(self.address)

    def __str__(self) -> str:
        host = f"[{self.address}]" if ":" in self.address else self.address
        return f"pod {self.pod.partition('/')[2]}" if self.pod else f"{host}:{self.port}"


@dataclass(frozen=True)
class Route:
    #: Endpoints that are not ready are included.
    endpoints: tuple[Endpoint, ...] = ()
    #: If the API server's calls go nowhere, this says why.
    fault: Fault | None = None
    selector: Mapping[str, str] = field(default_factory=dict)
    is_headless: bool = False
    #: These are the Service's TCP ports.
    ports: tuple[int, ...] = ()


def route_of(called: ServicePort, service: Object | None, slices: Sequence[Object]) -> Route:
    if service is None:
        remedy = "create it, or correct the name and namespace under `service` in the webhook"
        return Route(fault=Fault(Reason.NO_SERVICE, f"{called} does not exist", remedy))
    spec = service["spec"]
    route = Route(selector=spec.get("selector") or {}, is_headless=spec.get("clusterIP") == "None")
    if is_external(service):
        return replace(route, endpoints=(Endpoint(spec["externalName"], called.port, is_external=True),))
    ports = {each["port"]: each for each in spec.get("ports") or [] if each.get("protocol", "TCP") == "TCP"}
    route = replace(route, ports=tuple(ports))
    if called.port not in ports:
        cause = f"{called} has no port {called.port}, only {', '.join(map(str, ports)) or 'none'}"
        remedy = "add that port, or set `service.port` in the webhook"
        return replace(route, fault=Fault(Reason.WRONG_PORT, cause, remedy))
    # A dual-stack Service lists each pod twice, and its cluster IP is of the first family.
    primary = [each for each in slices if [each["addressType"]] == spec.get("ipFamilies", [])[:1]]
    endpoints = _endpoints(ports[called.port], primary or slices)
    return replace(route, endpoints=endpoints, fault=_why_none(called, ports[called.port], slices, endpoints))


def is_external(service: Object) -> bool:
    return bool(service["spec"].get("type") == "ExternalName")


def _endpoints(port: Object, slices: Sequence[Object]) -> tuple[Endpoint, ...]:
    found = (
        Endpoint(
            endpoint["addresses"][0],
            target["port"],
            endpoint.get("conditions", {}).get("ready") is not False,
            _pod_of(endpoint, each["metadata"]["namespace"]),
        )
        for each in slices
        for target in each.get("ports") or []
        if target.get("port") and target.get("name", "") == port.get("name", "")
        for endpoint in each.get("endpoints") or []
    )
    return tuple(sorted(set(found), key=str))


def _pod_of(endpoint: Object, namespace: str) -> str | None:
    target = endpoint.get("targetRef") or {}
    namespace, name = target.get("namespace") or namespace, target.get("name", "")
    is_pod = target.get("kind") == "Pod" and is_namespace(namespace) and is_object_name(name)
    return f"{namespace}/{name}" if is_pod else None


def _why_none(
    called: ServicePort, port: Object, slices: Sequence[Object], endpoints: Sequence[Endpoint]
) -> Fault | None:
    if any(each.is_ready for each in endpoints):
        return None
    if endpoints:
        cause = f"none of the {len(endpoints)} endpoints of {called} is ready"
        return Fault(Reason.NO_ENDPOINTS, cause, "see why with `kubectl describe pod`")
    if any(each.get("endpoints") for each in slices):
        cause = f"the pods of {called} have no port named {port.get('targetPort')}"
        return Fault(Reason.WRONG_PORT, cause, "correct the Service's `targetPort`")
    return Fault(Reason.NO_ENDPOINTS, f"{called} has no endpoints", "start its pods, or correct its selector")
