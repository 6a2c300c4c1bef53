"""The proxy process: wire the parts together, and answer `/readyz` and `/status`."""

import logging
from datetime import UTC, datetime

from reloader.kube.client import connect
from reloader.pki.info import describe
from reloader.proxy.auth.client_certs import ClientCa
from reloader.proxy.auth.tokens import Tokens
from reloader.proxy.control.controller import Controller
from reloader.proxy.metrics import Metrics
from reloader.proxy.settings import Settings
from reloader.proxy.traffic import audit, capacity
from reloader.proxy.traffic.connection import Backend
from reloader.proxy.traffic.listener import Listener
from reloader.runtime.endpoints import serve_endpoints
from reloader.runtime.metrics import new_registry
from reloader.runtime.process import sigterm
from reloader.tasks import Background


async def run(settings: Settings) -> None:
    audit.log.setLevel(logging.INFO)  # A quieter log level must not end the record of who did what.
    client_ca = ClientCa(settings.client_ca_file)
    registry = new_registry()
    metrics = Metrics(registry)
    async with connect() as client:
        backend = Backend(client.transport, Tokens(client, metrics), client_ca, metrics)
        listener = Listener(settings.listen_address, backend, capacity.claim())
        controller = Controller(settings, client, listener, metrics)
        endpoints = serve_endpoints(settings.metrics_address, registry, Proxy(controller, listener))
        async with endpoints, Background(controller.run):
            await sigterm()
            await listener.drain()


class Proxy:
    def __init__(self, controller: Controller, listener: Listener) -> None:
        self._controller = controller
        self._listener = listener

    def is_ready(self) -> bool:
        """Whether the proxy serves, or is meant to be off. Without the second, a rollout would never end."""
        if self._listener.is_draining:
            return False
        pair = self._listener.pair
        is_serving = self._listener.address and pair and pair.leaf.in_date(datetime.now(UTC))
        return self._controller.should_run is False or bool(is_serving)

    def status(self) -> dict[str, object]:
        controller, address, pair = self._controller, self._listener.address, self._listener.pair
        return {
            "mode": controller.config.mode if controller.config else None,
            "config_error": str(controller.config_fault) if controller.config_fault else None,
            "control_plane_visible": controller.control_plane_visible,
            "listening": str(address) if address else None,
            "draining": self._listener.is_draining,
            "certificate": describe(pair.info) if pair else None,
            "errors": [{"reason": error.reason, "message": str(error)} for error in controller.errors],
        }
