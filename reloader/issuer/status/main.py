"""Choose the definitions, look at them until they are at rest or the time is up, and print the last look."""

import asyncio
import json
import logging
import re
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from reloader.durations import format_duration
from reloader.errors import ConfigError, Fault
from reloader.issuer.config.definitions import Definition
from reloader.issuer.config.file import ConfigFile
from reloader.issuer.reading import Reading
from reloader.issuer.settings import Settings
from reloader.issuer.status.installed import Installation, find_installed
from reloader.issuer.status.summary import Summary, summarise
from reloader.issuer.status.table import progress, table
from reloader.kube.client import Client, connect
from reloader.kube.credentials import load_pod_credentials
from reloader.kube.kubeconfig import default_loader
from reloader.pki.info import rfc3339
from reloader.text import printable, shortened

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
#: A search for callers reads every CRD, so a wait repeats it only this often.
SEARCH_SECONDS = 60.0
#: A fresh reading counts a wait from now if its start is not stored. So a new date alone is no progress.
_DATE = re.compile(r"\d{4}-\d\d-\d\dT[\d:]{8}Z")

Say = Callable[[str], object]
_Chosen = list[tuple[Installation, Definition]]


@dataclass(frozen=True, kw_only=True)
class Request:
    """One field for each option of `reloader status`."""

    names: tuple[str, ...]
    config: Path | None
    identity: str
    settle: timedelta | None
    wait: timedelta
    output: str
    namespace: str | None
    context: str | None
    kubeconfig: str | None


async def run(request: Request, say: Say, say_progress: Say) -> int:
    load = default_loader(request.kubeconfig, request.context, read_only=True)
    async with connect(load) as client:
        chosen, faults = _choose(await _installations(client, request), request.names)
        for fault in faults:
            log.error("%s", fault, extra={"reason": fault.reason})
        is_inside = load is load_pod_credentials
        summaries = await _await_rest(client, chosen, request.wait, say_progress, is_inside=is_inside)
    at_rest = not faults and all(summary.at_rest for summary in summaries)
    found = list(zip(chosen, summaries, strict=True))
    if request.output == "json":
        certificates = [
            {"signer": str(definition.signer), "issuer": issuer.deployment and str(issuer.deployment)}
            | asdict(summary)
            for (issuer, definition), summary in found
        ]
        document = {"at_rest": at_rest, "certificates": certificates, "errors": list(map(str, faults))}
        say(json.dumps(document, indent=2, default=rfc3339))
    elif found:
        say("\n\n".join("\n".join(map(printable, table(_title(*one), summary))) for one, summary in found))
    elif not faults:
        say("the config has no definitions")
    if request.wait and not all(summary.at_rest for summary in summaries):
        log.error("not all is at rest after %s", format_duration(request.wait))
    return int(not at_rest)


async def _installations(client: Client, request: Request) -> list[Installation | Fault]:
    if request.config is None:
        return await find_installed(client, request.namespace)
    settings = Settings(
        config=request.config,
        identity=request.identity,
        settle=request.settle,
        namespace=request.namespace,
        sync_period=timedelta(0),
        metrics_address=None,
        watched_targets=0,
    )
    return [Installation(await ConfigFile(settings, client.namespace).load(), request.identity)]


def _choose(found: list[Installation | Fault], names: tuple[str, ...]) -> tuple[_Chosen, list[Fault]]:
    """An issuer that cannot be read does not count if the others have every name. Raises ConfigError."""
    faults = [each for each in found if isinstance(each, Fault)]
    known = [(each, one) for each in found if isinstance(each, Installation) for one in each.definitions]
    if not names:
        return known, faults
    for name in names:
        if not any(name in _names(one) for _, one in known):
            signers = shortened(", ".join(str(one.signer) for _, one in known), 1000)
            cause = "; ".join([f"no definition has the signer {name[:80]!r}", *map(str, faults)])
            raise ConfigError(cause, f"name one of {signers}" if signers else "")
    return [(each, one) for each, one in known if _names(one).intersection(names)], []


def _names(definition: Definition) -> set[str]:
    return {definition.signer.name, str(definition.signer)}


def _title(issuer: Installation, definition: Definition) -> str:
    return f"signer {definition.signer}" + (f" (Deployment {issuer.deployment})" if issuer.deployment else "")


async def _await_rest(
    client: Client, chosen: _Chosen, wait: timedelta, say: Say, *, is_inside: bool
) -> list[Summary]:
    deadline, next_search = time.monotonic() + wait.total_seconds(), time.monotonic()
    said: dict[int, str] = {}
    while True:
        began = time.monotonic()
        if began >= next_search:
            identities = {issuer.identity for issuer, _ in chosen}
            readings = {each: Reading(client, each, is_inside=is_inside) for each in identities}
            next_search = began + SEARCH_SECONDS
        summaries = [await summarise(readings[issuer.identity], one) for issuer, one in chosen]
        now = time.monotonic()
        if now >= deadline or all(summary.at_rest for summary in summaries):
            return summaries
        for index, ((_, definition), summary) in enumerate(zip(chosen, summaries, strict=True)):
            line = progress(str(definition.signer), summary)
            if said.get(index) != (undated := _DATE.sub("", line)):
                said[index] = undated
                say(printable(f"{rfc3339(datetime.now(UTC))} {line}"))
        # However large the config, the API server is left alone for half of the time.
        await asyncio.sleep(min(max(POLL_SECONDS, now - began), deadline - now))
