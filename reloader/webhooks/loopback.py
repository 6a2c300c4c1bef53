"""Whether the API server's loopback is ours.

Managed control planes register webhooks of their own at 127.0.0.1. From any other machine that address leads
to some other program, or to none.
"""

import asyncio
import socket

from yarl import URL

from reloader.errors import ReloaderError
from reloader.kube.client import Client


async def shares_loopback(client: Client) -> bool:
    """The kubeconfig's host alone does not tell, since kind and SSH tunnels put a far server on 127.0.0.1."""
    try:
        addresses = await client.server_addresses()
        hosts = [URL(client.transport.credentials.server).host, *(URL(f"//{one}").host for one in addresses)]
    except (ReloaderError, ValueError):
        return False
    return bool(addresses) and await asyncio.to_thread(lambda: all(map(_is_ours, hosts)))


def _is_ours(host: str | None) -> bool:
    """Only an address of this machine can be bound."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(host or "", 0, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as trial:
            trial.bind(address)
    except (OSError, ValueError):
        return False
    return True
