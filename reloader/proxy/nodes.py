"""Whether the cluster shows its control plane. Managed clusters do not, and those need the proxy."""

import aiohttp

from reloader.errors import Reason, ReloaderError
from reloader.kube.client import Client
from reloader.kube.failures import WIRE_ERRORS, Action, refusal, unreachable
from reloader.kube.resources import NODES, Query

CONTROL_PLANE_SELECTORS = (
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "kubernetes.io/node-role in (control-plane,master)",
)
_TIMEOUT = aiohttp.ClientTimeout(total=30, connect=10)


async def shows_control_plane(client: Client) -> bool:
    # First, so that a control-plane node that registers between the two questions is not missed.
    if not await _has_nodes(client):
        raise ReloaderError(
            Reason.NO_MATCH,
            "mode is auto, but the cluster has no nodes to judge by; set mode to enabled or disabled",
        )
    for selector in CONTROL_PLANE_SELECTORS:
        if (await client.list(Query(NODES, labels=selector))).items:
            return True
    return False


async def _has_nodes(client: Client) -> bool:
    """Asks for one node. `Client.list` would hold them all, and a cluster may have thousands."""
    action = Action("list", NODES)
    try:
        async with await client.transport.request(
            "GET", f"{NODES.path()}?limit=1", timeout=_TIMEOUT
        ) as reply:
            page = await reply.json()
    except (*WIRE_ERRORS, ValueError) as error:
        raise unreachable(action, client.transport.credentials.server, error) from error
    if reply.status != 200 or not isinstance(page, dict):
        raise refusal(action, reply.status, page, reply.headers.get("Retry-After", ""))
    return bool(page.get("items"))
