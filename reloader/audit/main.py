"""Audit once and print the report, or keep auditing and serve it."""

import asyncio
import json
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

from reloader import progress
from reloader.audit.controller import Controller
from reloader.audit.exporter import Exporter
from reloader.audit.settings import Settings
from reloader.errors import ConfigError
from reloader.kube.client import apart_from, connect
from reloader.kube.kubeconfig import default_loader
from reloader.kube.resources import NAMESPACES
from reloader.runtime.endpoints import serve_endpoints
from reloader.runtime.metrics import new_registry
from reloader.runtime.process import allow_open_files
from reloader.survey.apiserver_metrics import CallCounters
from reloader.survey.discovery import Discovery

_OPEN_FILES = 10_240  # The most that macOS gives.
_LOOKUP_THREADS = 256


async def run(settings: Settings, *, as_json: bool) -> int:
    """Return the exit status."""
    from reloader.audit import terminal

    with progress.shown("Connecting to the cluster") as show:
        async with _controller(settings) as controller:
            report = await controller.audit(show)
            # A misspelt namespace has no webhooks, which must not pass for health.
            namespace = None if report.audited else settings.namespace
            if namespace and await Discovery(controller.client, show).get(NAMESPACES, namespace) is None:
                raise ConfigError(f"namespace {namespace} does not exist", "see `kubectl get namespaces`")
    with suppress(BrokenPipeError):  # As under `head`.
        if as_json:
            print(json.dumps(report.as_json(), indent=2), flush=True)
        else:
            terminal.show(report)
    return report.exit_status


async def serve(settings: Settings) -> None:
    registry = new_registry()
    async with _controller(settings) as controller:
        assert controller.counters
        exporter = Exporter(controller, controller.counters, registry)
        async with serve_endpoints(settings.metrics_address, registry, exporter):
            await exporter.run()


@asynccontextmanager
async def _controller(settings: Settings) -> AsyncIterator[Controller]:
    # Every endpoint is dialled at once. Each takes a file, and a name that hangs in DNS takes a thread.
    files = allow_open_files(_OPEN_FILES)
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_LOOKUP_THREADS))
    load = default_loader(settings.kubeconfig, settings.context, read_only=True)
    async with connect(load) as client, apart_from(client) as second:
        yield Controller(settings, client, CallCounters(second), sockets=files // 2)
