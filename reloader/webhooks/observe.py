"""One round of handshakes with the replicas behind some entries."""

import asyncio
from collections.abc import Collection

from reloader.errors import Fault, Reason, ReloaderError, interpreting
from reloader.kube.cabundles import Entry
from reloader.kube.client import Client
from reloader.webhooks.dialler import Dialler
from reloader.webhooks.served import Served
from reloader.webhooks.services import find_route

ROUND_SECONDS = 10.0
ROUND_SOCKETS = 32


async def observe(
    client: Client, entries: Collection[Entry], *, is_inside: bool, seconds: float = ROUND_SECONDS
) -> dict[Entry, Served]:
    """What cannot be read or reached is a `Served.gap`, and never an error. It ends within `seconds`."""
    by_server = {entry.server: entry for entry in entries}
    async with Dialler(client, is_inside=is_inside, sockets=ROUND_SOCKETS) as dialler:
        found = await asyncio.gather(*(_served(client, dialler, one, seconds) for one in by_server.values()))
    served = dict(zip(by_server, found, strict=True))
    return {entry: served[entry.server] for entry in entries}


async def _served(client: Client, dialler: Dialler, entry: Entry, seconds: float) -> Served:
    try:
        async with asyncio.timeout(seconds):
            with interpreting(entry.service or entry.host):
                route = await find_route(client, entry)
            return Served(route, answers=await dialler.answers(entry, route))
    except ReloaderError as error:
        return Served(unseen=error.fault)
    except TimeoutError:
        cause = f"the replicas behind {entry.service or entry.host} were not all seen in {seconds:g} s"
        return Served(unseen=Fault(Reason.UNREACHABLE, cause))
