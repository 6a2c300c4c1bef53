"""Print the doctor's findings."""

import json

from reloader.doctor.examination import Examination
from reloader.doctor.findings import State
from reloader.sidecar.clusters import connect_all
from reloader.sidecar.settings import Settings
from reloader.text import printable


async def run(settings: Settings, *, as_json: bool) -> int:
    """Returns the exit status."""
    async with connect_all(settings, read_only=True) as clusters:
        findings = await Examination(settings, clusters).findings()
    healthy = all(finding.state is not State.BROKEN for finding in findings)
    if as_json:
        print(json.dumps({"ok": healthy, "links": [vars(finding) for finding in findings]}, indent=2))
    else:
        for finding in findings:
            state = finding.state.upper() if finding.state is State.BROKEN else finding.state
            fix = f". Fix: {finding.fix}" if finding.fix else ""
            print(printable(f"{state:<8} {finding.link:<9} {finding.message}{fix}"))
            for command in finding.commands:
                print(f"{'':<19}{command}")
    return 0 if healthy else 1
