"""Read the cluster, and print a takeover or the way to undo one."""

import logging
from datetime import UTC, datetime

from reloader import progress
from reloader.adopt.decide import decide
from reloader.adopt.gather import gather
from reloader.adopt.inputs import Settings
from reloader.adopt.render import render
from reloader.adopt.undo import find_takeover, undo_script
from reloader.kube.client import connect
from reloader.kube.kubeconfig import default_loader
from reloader.survey.discovery import Discovery
from reloader.webhooks.dialler import Dialler

log = logging.getLogger(__name__)


async def run(settings: Settings) -> int:
    """Return 1 if there is no config, 3 if it lacks something that could not be found out, and else 0."""
    load = default_loader(settings.kubeconfig, settings.context, read_only=True)
    with progress.shown("Connecting to the cluster") as show:
        async with connect(load) as client, Dialler(client, is_inside=client.is_inside) as dialler:
            facts = await gather(Discovery(client, show), dialler, settings)
    decision = decide(facts, datetime.now(UTC))
    for fault in decision.obstacles:
        log.error("%s", fault, extra={"reason": fault.reason})
    if decision.obstacles:
        return 1
    print(render(decision, settings), end="", flush=True)
    for note in decision.unknowns:
        log.warning("%s", note.text)
    return 3 if decision.unknowns else 0


async def undo(settings: Settings) -> int:
    with progress.shown("Connecting to the cluster") as show:
        async with connect(default_loader(settings.kubeconfig, settings.context, read_only=True)) as client:
            takeover = await find_takeover(Discovery(client, show), settings, datetime.now(UTC))
    print(*undo_script(takeover), sep="\n", flush=True)
    return 0
