"""What to do about the LoadBalancer Service. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto

from reloader.kube.resources import Object
from reloader.pki.hosts import host_or_none

PORT = 443
#: What the proxy puts on the objects that it makes. A Service without them is somebody else's.
LABELS = {
    "app.kubernetes.io/managed-by": "webhook-cert-reloader",
    "app.kubernetes.io/component": "impersonation-proxy",
}
#: Set where they are missing. By default, AWS's balancer cuts a watch or a shell after a silent minute.
ANNOTATIONS = {"service.beta.kubernetes.io/aws-load-balancer-connection-idle-timeout": "4000"}


class ServiceChange(StrEnum):
    NONE = auto()
    CREATE = "created"
    REPAIR = "repaired"
    DELETE = "deleted"
    #: A Service is wanted, and one that we did not make has its name.
    NAME_TAKEN = auto()


@dataclass(frozen=True)
class ServiceWrite:
    change: ServiceChange
    service: Object


def wanted_service(namespace: str, name: str, selector: Mapping[str, str], target_port: int) -> Object:
    port = {"name": "https", "protocol": "TCP", "port": PORT, "targetPort": target_port}
    return {
        "metadata": {"namespace": namespace, "name": name, "labels": LABELS, "annotations": ANNOTATIONS},
        "spec": {"type": "LoadBalancer", "selector": dict(selector), "ports": [port]},
    }


def next_write(found: Object | None, wanted: Object | None) -> ServiceWrite:
    if found is None:
        return ServiceWrite(ServiceChange.CREATE, wanted) if wanted else ServiceWrite(ServiceChange.NONE, {})
    if not _is_ours(found):
        return ServiceWrite(ServiceChange.NAME_TAKEN if wanted else ServiceChange.NONE, found)
    if found["metadata"].get("deletionTimestamp"):  # The cloud is still taking its balancer down.
        return ServiceWrite(ServiceChange.NONE, found)
    if wanted is None:
        return ServiceWrite(ServiceChange.DELETE, found)
    # What others add stays: annotations, source ranges, and the node port that the balancer points at.
    (port,) = wanted["spec"]["ports"]
    same: Object = next((each for each in found["spec"].get("ports", []) if each["port"] == PORT), {})
    spec = found["spec"] | wanted["spec"] | {"ports": [same | port]}
    annotations = ANNOTATIONS | (found["metadata"].get("annotations") or {})
    repaired = found | {"metadata": found["metadata"] | {"annotations": annotations}, "spec": spec}
    return ServiceWrite(ServiceChange.NONE if repaired == found else ServiceChange.REPAIR, repaired)


def addresses(service: Object | None) -> list[str]:
    """The host names and IP addresses that the cloud has given to our Service."""
    if service is None or not _is_ours(service):
        return []
    ingress = service.get("status", {}).get("loadBalancer", {}).get("ingress") or []
    hosts = (host_or_none(each.get(field, "")) for each in ingress for field in ("hostname", "ip"))
    return sorted({host for host in hosts if host})


def _is_ours(service: Object) -> bool:
    return LABELS.items() <= (service["metadata"].get("labels") or {}).items()
