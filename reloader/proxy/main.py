"""The proxy process: wire the parts together, and run."""

import logging

from reloader.kube.client import connect
from reloader.proxy.auth.client_certs import ClientCa
from reloader.proxy.auth.tokens import Tokens
from reloader.proxy.control.controller import Controller
from reloader.proxy.metrics import Metrics
from reloader.proxy.settings import Settings
from reloader.proxy.traffic import audit
from reloader.proxy.traffic.connection import Backend
from reloader.proxy.traffic.listener import Listener
from reloader.runtime.endpoints import serve_endpoints
from reloader.runtime.metrics import new_registry


async def run(settings: Settings) -> None:
    audit.log.setLevel(logging.INFO)  # A quieter log level must not end the record of who did what.
    client_ca = ClientCa(settings.client_ca_file)
    registry = new_registry()
    metrics = Metrics(registry)
    async with connect() as client:
        backend = Backend(client.transport, Tokens(client, metrics), client_ca, metrics)
        controller = Controller(settings, client, Listener(settings.listen_address, backend), metrics)
        async with serve_endpoints(settings.metrics_address, registry, controller):
            await controller.run()
