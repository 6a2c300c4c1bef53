"""A ConfigMap or Secret with a bundle, or an object with caBundles, as it is after a write."""

import base64
import copy
from collections.abc import Mapping

from reloader.issuer.config.definitions import BundleKey
from reloader.issuer.stored import annotations
from reloader.kube.cabundles import Reference
from reloader.kube.resources import SECRETS, Object

LABELS = {annotations.TYPE_LABEL: "ca-bundle"}


def is_marked(item: Object | None) -> bool:
    return annotations.label(item, annotations.TYPE_LABEL) == LABELS[annotations.TYPE_LABEL]


def holding(
    place: BundleKey,
    item: Object | None,
    files: Mapping[str, bytes],
    labels: Mapping[str, str | None] = LABELS,
) -> Object:
    """The ConfigMap or Secret with these values and labels, and all else as it was."""
    if place.resource is SECRETS:
        return annotations.amended_secret(
            item, place.name, labels=labels, annotations={}, files=files, type_if_new=annotations.OPAQUE_TYPE
        )
    data = {key: value.decode() or None for key, value in files.items()}
    return annotations.amended(item or annotations.blank(place.name), labels, {}, data)


def injected(item: Object, by_pointer: Mapping[str, bytes]) -> Object:
    """The object with these caBundles. Each pointer is an `Entry`'s."""
    item = copy.deepcopy(item)
    for pointer, value in by_pointer.items():
        node = item
        for part in pointer.split("/")[1:]:
            node = node[int(part)] if isinstance(node, list) else node[part]
        node["caBundle"] = base64.b64encode(value).decode()
    return item


def injection(reference: Reference, before: Object, after: Object) -> list[Object]:
    """A JSON patch of the caBundles alone. It names webhooks by position, so it holds for one version."""
    version = before["metadata"]["resourceVersion"]
    return [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}] + [
        {"op": "add", "path": f"{new.pointer}/caBundle", "value": base64.b64encode(new.ca_bundle).decode()}
        for old, new in zip(reference.entries(before), reference.entries(after), strict=True)
        if old.ca_bundle != new.ca_bundle
    ]
