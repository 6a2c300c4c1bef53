"""Find the definitions, read them until they are at rest or the time is up, and print the last reading."""

import asyncio
import json
import logging
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from reloader import progress
from reloader.durations import brief_duration
from reloader.errors import ConfigError, Fault, Reason, ReloaderError, interpreting
from reloader.issuer.config.definitions import Definition, Name
from reloader.issuer.config.file import ConfigFile
from reloader.issuer.deployment import IssuerDeployment
from reloader.issuer.reading import ClusterReader, read_all
from reloader.issuer.status.summary import Summary, summarise
from reloader.issuer.status.table import first_obstacle, table
from reloader.kube.client import Client, connect
from reloader.kube.kubeconfig import default_loader
from reloader.kube.resources import CONFIG_MAPS, DEPLOYMENTS, Object, Query, key_of
from reloader.pki.info import rfc3339
from reloader.text import printable, shortened

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
#: A search for callers reads every CRD, so a wait repeats it only this often.
SEARCH_SECONDS = 60.0
#: The label with the chart's name is no use, since a subchart may have an alias.
_CHART_LABELS = "app.kubernetes.io/component=issuer"
_USE_CONFIG = "pass the issuer's config with --config"


@dataclass(frozen=True, kw_only=True)
class Request:
    """The options of `reloader status`."""

    names: tuple[str, ...]
    config: Path | None
    identity: str
    settle: timedelta | None
    wait: timedelta
    output: str
    namespace: str | None
    context: str | None
    kubeconfig: str | None


@dataclass(frozen=True)
class _Subject:
    """One definition, and the issuer that runs it."""

    definition: Definition
    identity: str
    #: None for a config file.
    deployment: Name | None = None

    @property
    def names(self) -> set[str]:
        return {self.definition.signer.name, str(self.definition.signer)}

    def __str__(self) -> str:
        issuer = f" (Deployment {self.deployment})" if self.deployment else ""
        return f"signer {self.definition.signer}{issuer}"


async def run(request: Request, say: Callable[[str], object]) -> int:
    load = default_loader(request.kubeconfig, request.context, read_only=True)
    async with connect(load) as client:
        with progress.shown("Reading the cluster") as show:
            subjects, faults = _choose(await _find(client, request), request.names)
            for fault in faults:
                log.error("%s", fault, extra={"reason": fault.reason})
            summaries = await _await_rest(client, subjects, request.wait, show)
    at_rest = all(summary.at_rest for summary in summaries)
    found = list(zip(subjects, summaries, strict=True))
    if request.output == "json":
        certificates = [
            {"signer": str(one.definition.signer), "issuer": one.deployment and str(one.deployment)}
            | asdict(summary)
            for one, summary in found
        ]
        errors = list(map(str, faults))
        document = {"at_rest": at_rest and not faults, "certificates": certificates, "errors": errors}
        say(json.dumps(document, indent=2, default=rfc3339))
    elif found:
        say("\n\n".join("\n".join(map(printable, table(str(one), summary))) for one, summary in found))
    elif not faults:
        say("the config has no definitions")
    if request.wait and not at_rest:
        log.error("not all is at rest after %s", brief_duration(request.wait))
    return 0 if at_rest and not faults else 1


async def _find(client: Client, request: Request) -> list[_Subject | Fault]:
    """A fault in the result stands for an issuer whose config cannot be read."""
    if request.config is None:
        return await _find_installed(client, request.namespace)
    config = ConfigFile(
        request.config, request.namespace or client.namespace, request.settle, request.identity
    )
    return [_Subject(one, request.identity) for one in await config.load()]


async def _find_installed(client: Client, namespace: str | None) -> list[_Subject | Fault]:
    """Read the config of each issuer that the chart installed. Raises ReloaderError if there is none."""
    try:
        deployments = (await client.list(Query(DEPLOYMENTS, namespace, _CHART_LABELS))).items
    except ReloaderError as error:
        if error.reason is not Reason.FORBIDDEN:
            raise
        if namespace is None:
            return await _find_installed(client, client.namespace)
        raise ReloaderError(error.reason, error.cause, f"{error.remedy}, or {_USE_CONFIG}") from None
    configs = await asyncio.gather(*(_read_config(client, deployment) for deployment in deployments))
    if all(config is None for config in configs):
        where = f"namespace {namespace}" if namespace else "any namespace"
        remedy = f"give the release's namespace with -n, or {_USE_CONFIG}" if namespace else _USE_CONFIG
        raise ReloaderError(Reason.NOT_FOUND, f"the chart has installed no issuer in {where}", remedy)
    return [each for config in configs for each in config or ()]


async def _read_config(client: Client, deployment: Object) -> list[_Subject | Fault] | None:
    """Return None for a Deployment that does not run our issuer."""
    try:
        with interpreting("it"):
            if (issuer := IssuerDeployment.of(deployment)) is None:
                return None
            config_map = await client.get(CONFIG_MAPS, issuer.config_map, issuer.name.namespace)
            identity = issuer.identity or "reloader"
            return [_Subject(one, identity, issuer.name) for one in issuer.definitions(config_map)]
    except ReloaderError as error:
        return [Fault(Reason.BAD_CONFIG, error.cause, error.remedy).about(f"Deployment {key_of(deployment)}")]


def _choose(found: list[_Subject | Fault], names: tuple[str, ...]) -> tuple[list[_Subject], list[Fault]]:
    """An issuer that cannot be read does not count if the others have every name. Raises ConfigError."""
    faults = [each for each in found if isinstance(each, Fault)]
    known = [each for each in found if isinstance(each, _Subject)]
    if not names:
        return known, faults
    for name in names:
        if not any(name in each.names for each in known):
            signers = shortened(", ".join(str(each.definition.signer) for each in known), 1000)
            cause = "; ".join([f"no definition has the signer {name[:80]!r}", *map(str, faults)])
            raise ConfigError(cause, f"name one of {signers}" if signers else "")
    return [each for each in known if each.names.intersection(names)], []


async def _await_rest(
    client: Client, subjects: list[_Subject], wait: timedelta, show: progress.Show
) -> list[Summary]:
    began = searched = time.monotonic()
    deadline, gives_up = began + wait.total_seconds(), datetime.now(UTC) + wait
    reader, show_reading = ClusterReader(client), show
    while True:
        readings = [summarise(reader, each.definition, each.identity) for each in subjects]
        summaries = await read_all(readings, show_reading)
        now, busy = time.monotonic(), [summary for summary in summaries if not summary.at_rest]
        if now >= deadline or not busy:
            return summaries
        obstacle, until = first_obstacle(busy[0])
        show(
            f"Waiting for {len(busy)} of {len(summaries)} definitions: {obstacle}",
            min(until or gives_up, gives_up),
        )
        # However large the config, the API server is left alone for half of the time.
        await asyncio.sleep(min(max(POLL_SECONDS, now - began), deadline - now))
        began, show_reading = time.monotonic(), progress.silent
        if began >= searched + SEARCH_SECONDS or reader.search_failure:
            reader, searched = ClusterReader(client), began
