"""Check every link, and print the results."""

import asyncio
import json
from datetime import UTC, datetime

from reloader import progress
from reloader.doctor.api_server_side import NO_LEAF, GateEntries, check_expiry, check_service, check_trust
from reloader.doctor.checks import Check, Link
from reloader.doctor.pod_side import PodSide
from reloader.kube.client import apart_from
from reloader.sidecar.clusters import Clusters, connect_all
from reloader.sidecar.settings import Settings
from reloader.survey.apiserver_metrics import CallCounters
from reloader.survey.discovery import Discovery
from reloader.survey.findings import State
from reloader.survey.observations import Options
from reloader.survey.shell import Shell
from reloader.survey.surveyor import Surveyor
from reloader.tasks import Background
from reloader.text import printable


async def run(settings: Settings, *, as_json: bool) -> int:
    """Return the exit status."""
    options = Options(Shell(settings.context, settings.kubeconfig))
    with progress.shown("Connecting to the cluster") as show:
        async with connect_all(settings, read_only=True) as clusters:
            client = clusters.callers or clusters.home
            async with apart_from(client) as second:
                surveyor = Surveyor(options, Discovery(client, show), CallCounters(second))
                checks = await _check(settings, clusters, surveyor)
    is_healthy = all(check.state is not State.BROKEN for check in checks)
    if as_json:
        print(json.dumps({"ok": is_healthy, "links": [vars(check) for check in checks]}, indent=2))
    else:
        for check in checks:
            state = check.state.upper() if check.state is State.BROKEN else check.state
            fix = f". Fix: {check.fix}" if check.fix else ""
            print(printable(f"{state:<8} {check.link:<9} {check.message}{fix}"))
            for command in check.commands:
                print(f"{'':<19}{command}")
    return 0 if is_healthy else 1


async def _check(settings: Settings, clusters: Clusters, surveyor: Surveyor) -> list[Check]:
    now = datetime.now(UTC)
    pod = PodSide(settings, clusters, surveyor.discovery, now)
    entries = GateEntries(settings, clusters, surveyor.discovery, now)
    async with Background() as jobs:
        if settings.trust.is_on and clusters.callers:
            jobs.run_once(surveyor.read_ahead)
        checks, _ = await asyncio.gather(pod.check(), entries.search())
        by_name = await entries.by_name({name: pod.pairs(name) for name in settings.names})
        webhooks = {one.key: one for each in by_name.values() for one in each}
        gathered = await surveyor.gather(list(webhooks.values()))
    checks += entries.checks
    for name in settings.names:
        callers, chains = [one for one in gathered if one.webhook in by_name[name]], pod.chains(name)
        if not chains:
            checks += [Check(Link.CABUNDLE, State.SKIPPED, NO_LEAF)] if callers else []
            continue
        checks += [check_trust(chains, callers, now)] if callers else []
        in_service = next(iter(chains.values()))
        published = next((pair.chain for pair in pod.pairs(name)), in_service)
        checks += check_expiry(in_service, [one for one in callers if published.covers(one.bundle.host)], now)
    return [*checks, *dict.fromkeys(filter(None, (check_service(one, pod.server, now) for one in gathered)))]
