"""Whether the cluster shows its control plane. Managed clusters do not, and those need the proxy. Pure."""

from collections.abc import Mapping, Sequence

from reloader.errors import Reason, ReloaderError
from reloader.kube.resources import Object

_ROLES = ("control-plane", "master")


def shows_control_plane(nodes: Sequence[Object]) -> bool:
    if not nodes:  # A cluster that is still coming up could be of either kind.
        raise ReloaderError(
            Reason.NO_MATCH,
            "mode is auto, but the cluster has no nodes to judge by",
            "set mode to enabled or disabled",
        )
    return any(_is_control_plane(node["metadata"].get("labels") or {}) for node in nodes)


def _is_control_plane(labels: Mapping[str, str]) -> bool:
    by_key = any(f"node-role.kubernetes.io/{role}" in labels for role in _ROLES)
    return by_key or labels.get("kubernetes.io/node-role") in _ROLES
