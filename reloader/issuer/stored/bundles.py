"""Write CAs to a bundle's ConfigMap or Secret, or to the caBundles of an object in `inject`."""

import base64
import copy
from collections.abc import Mapping

from reloader.issuer.config.definitions import BundleKey
from reloader.issuer.stored.annotations import OPAQUE_TYPE, TYPE_LABEL, amended, amended_secret, new_object
from reloader.kube.cabundles import Reference
from reloader.kube.resources import SECRETS, Object

BUNDLE_TYPE = "ca-bundle"


def write_bundle(
    place: BundleKey, item: Object | None, files: Mapping[str, bytes], *, is_ours: bool = True
) -> Object:
    """Return the ConfigMap or Secret with these values, and with our label if it `is_ours`."""
    labels = {TYPE_LABEL: BUNDLE_TYPE if is_ours else None}
    if place.resource is SECRETS:
        return amended_secret(item or new_object(place.name, type=OPAQUE_TYPE), files, labels=labels)
    data = {key: value.decode() or None for key, value in files.items()}
    return amended(item or new_object(place.name), data, labels, None)


def injected(item: Object, by_pointer: Mapping[str, bytes]) -> Object:
    """Return the object with these caBundles, which are given by the JSON Pointers of their entries."""
    item = copy.deepcopy(item)
    for pointer, value in by_pointer.items():
        node = item
        for part in pointer.split("/")[1:]:
            node = node[int(part)] if isinstance(node, list) else node[part]
        node["caBundle"] = base64.b64encode(value).decode()
    return item


def injection(reference: Reference, before: Object, after: Object) -> list[Object]:
    """Return a JSON patch of the caBundles. It names webhooks by position, so it fits only one version."""
    version = before["metadata"]["resourceVersion"]
    return [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}] + [
        {"op": "add", "path": f"{new.pointer}/caBundle", "value": base64.b64encode(new.ca_bundle).decode()}
        for old, new in zip(reference.entries(before), reference.entries(after), strict=True)
        if old.ca_bundle != new.ca_bundle
    ]
