"""`audit`, `adopt` and `doctor` make their requests side by side, and show a terminal what they wait for."""

import asyncio
import re
import socket
import subprocess
import sys
from contextlib import closing

import pytest

from reloader.adopt.gather import gather
from reloader.adopt.inputs import Settings
from reloader.kube.cabundles import Reference
from reloader.kube.client import connect
from reloader.kube.kubeconfig import default_loader
from reloader.survey import discovery
from reloader.webhooks.dialler import Dialler
from tests.audit.site import Site
from tests.harness.cluster import Namespace
from tests.harness.command import clean_environment
from tests.harness.terminal import on_terminal


@pytest.mark.parametrize("name", ["audit", "adopt", "doctor"])
def test_only_a_terminal_is_told_what_is_waited_for_and_until_when(site, ca, stack, name):
    namespace, silent = site.namespace, stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    site.service("web", selector={"app": "web"})
    site.pod("web", "tls")
    namespace.put_secret("tls", ca.issue(site.host("web")).files)
    hook = site.webhook("web", site.calls("web", silent.getsockname()[1], ca.pem))
    sidecar = (
        "--secret=tls",
        "--probe-address=off",
        "--metrics-address=off",
        f"--cert-dir={namespace.folder}/no",
    )
    arguments = (*sidecar, f"--trust={hook.reference}") if name == "doctor" else (hook.reference,)
    command = sys.executable, "-m", "reloader", name, *arguments, f"--kubeconfig={site.kubeconfig}"
    # Some CI systems set this variable, which makes rich treat a pipe as a terminal.
    options = {"env": clean_environment() | {"FORCE_COLOR": "1"}, "text": True}

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as piped:
        shown = on_terminal(command, clean_environment())
        output, errors = piped.communicate()

    waiting = rf"Waiting for the replicas of Service {namespace.name}/web, until [-\d ]*\d\d:\d\d:\d\d"
    assert re.search(waiting, shown.stderr), shown.stderr
    assert (errors, piped.returncode) == ("", shown.returncode)
    assert all(hook.reference in text and "Waiting" not in text for text in (output, shown.stdout))


async def test_adopt_reads_its_namespaces_side_by_side_within_the_bound(site, ca, stack, monkeypatch):
    references = []
    for _ in range(4):
        each = stack.enter_context(closing(Site(Namespace(site.cluster, site.namespace.folder))))
        stack.callback(each.namespace.close)
        each.service("web", ports=[{"port": 443}])
        references.append(Reference.parse(each.webhook("web", each.calls("web")).reference))
    read, under_way, most = discovery.route_of_service, set(), 0

    async def counted(client, called):
        nonlocal most
        under_way.add(called)
        most = max(most, len(under_way))
        await asyncio.sleep(0)
        route = await read(client, called)
        under_way.remove(called)
        return route

    monkeypatch.setattr(discovery, "route_of_service", counted)
    monkeypatch.setattr(discovery, "REQUESTS_AT_ONCE", 3)
    async with connect(default_loader(str(site.kubeconfig))) as client:
        dialler = Dialler(client, is_inside=False)
        facts = await gather(discovery.Discovery(client), dialler, Settings(objects=tuple(references)))

    assert (len(facts.backends), most) == (4, 3)
