"""The kinds of object that we touch, and how to address them."""

import base64
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Self
from urllib.parse import quote

#: An object as the API server sent it. The generated models cost eight times the CPU of plain JSON.
Object = dict[str, Any]

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"


@dataclass(frozen=True)
class Resource:
    group: str
    plural: str
    kind: str

    @property
    def api_version(self) -> str:
        return f"{self.group}/v1" if self.group else "v1"

    def path(
        self, namespace: str | None = None, name: str | None = None, subresource: str | None = None
    ) -> str:
        parts = ["apis", self.group, "v1"] if self.group else ["api", "v1"]
        parts += ["namespaces", namespace] if namespace else []
        parts += [part for part in (self.plural, name, subresource) if part]
        return "".join(f"/{quote(part, safe='')}" for part in parts)

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


SECRETS = Resource("", "secrets", "Secret")
CONFIG_MAPS = Resource("", "configmaps", "ConfigMap")
EVENTS = Resource("", "events", "Event")
NAMESPACES = Resource("", "namespaces", "Namespace")
NODES = Resource("", "nodes", "Node")
PODS = Resource("", "pods", "Pod")
SERVICES = Resource("", "services", "Service")
ENDPOINT_SLICES = Resource("discovery.k8s.io", "endpointslices", "EndpointSlice")
DEPLOYMENTS = Resource("apps", "deployments", "Deployment")
REPLICA_SETS = Resource("apps", "replicasets", "ReplicaSet")
WORKLOADS = (
    DEPLOYMENTS,
    Resource("apps", "statefulsets", "StatefulSet"),
    Resource("apps", "daemonsets", "DaemonSet"),
)


@dataclass(frozen=True)
class Query:
    """The objects of one resource that match a label and a field selector."""

    resource: Resource
    namespace: str | None = None
    labels: str = ""
    fields: str = ""
    #: Whether to keep the large `metadata.managedFields`, which says who wrote what and when.
    managed_fields: bool = False
    #: This cuts each arriving object down to what is needed, which is at least its name, namespace and
    #: resourceVersion. If it returns None, the object is left out as if it did not match.
    keep: Callable[[Object], Object | None] | None = None
    #: A list fails if what is kept comes to more than this, as JSON.
    max_bytes: int | None = None
    #: Let the API server list from its cache, which may be a moment behind. Otherwise an older one reads
    #: the whole namespace from etcd for each label selector.
    from_cache: bool = False
    #: These keys are dropped at any depth during parsing, since parsed JSON takes ten times the memory.
    omit: tuple[str, ...] = ()
    #: The most objects to ask for at a time, and the most JSON to take in a page that has several.
    page_size: int = 100
    page_bytes: int = 4 * 2**20
    #: The one object that `fields` selects, if it selects by name.
    name: str | None = None

    @classmethod
    def named(cls, resource: Resource, name: str, namespace: str | None = None) -> Self:
        """Select one object by name. RBAC can grant such a list or watch by `resourceNames`."""
        return cls(resource, namespace, fields=field_equals("metadata.name", name), name=name)

    def size_of(self, item: Object) -> int:
        """Return the bytes that a kept object counts towards `max_bytes`."""
        return len(json.dumps(item)) if self.max_bytes else 0

    def __str__(self) -> str:
        selector = ",".join(filter(None, (self.labels, self.fields)))
        matching = f" matching {selector}" if selector else ""
        return f"{self.resource}{matching}" + (f" in namespace {self.namespace}" if self.namespace else "")


def field_equals(field: str, value: str) -> str:
    escaped = re.sub(r"([\\,=])", r"\\\1", value)
    return f"{field}={escaped}"


def key_of(item: Object) -> str:
    """Return `namespace/name`, or the name alone if the object has no namespace."""
    metadata = item["metadata"]
    return "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))


def same_version(one: Object | None, other: Object | None) -> bool:
    """Compare by resourceVersion, since an object has `kind` and `apiVersion` in a watch, not in a list."""
    if one is None or other is None:
        return one is other
    return bool(one["metadata"]["resourceVersion"] == other["metadata"]["resourceVersion"])


def unchanged_since(item: Object) -> datetime | None:
    """Return a time just after the object's last change, on the API server's clock, or None if unknown."""
    metadata = item["metadata"]
    writes = [each.get("time") for each in metadata.get("managedFields") or [] if not each.get("subresource")]
    if metadata.get("generation") != 1 and not (writes and all(writes)):
        return None
    try:
        latest = max(map(datetime.fromisoformat, filter(None, [metadata["creationTimestamp"], *writes])))
        return latest + timedelta(seconds=1)  # These times are cut to whole seconds.
    except (ValueError, OverflowError):  # A client may send `managedFields` of its own, with any year.
        return None


def secret_data(secret: Object) -> dict[str, bytes]:
    return {name: base64.b64decode(value or "") for name, value in (secret.get("data") or {}).items()}


def is_object_name(text: str) -> bool:
    return len(text) <= 253 and bool(re.fullmatch(rf"{_DNS_LABEL}(\.{_DNS_LABEL})*", text))


def is_namespace(text: str) -> bool:
    return len(text) <= 63 and bool(re.fullmatch(_DNS_LABEL, text))


def is_label_value(text: str) -> bool:
    return len(text) <= 63 and bool(re.fullmatch(r"[A-Za-z0-9]([-\w.]*[A-Za-z0-9])?", text, re.ASCII))
