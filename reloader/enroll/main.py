"""The enroll process: keep a directory's client certificate valid, for a program in any language."""

from reloader.enroll.controller import Controller
from reloader.enroll.metrics import Metrics
from reloader.enroll.settings import Settings
from reloader.kube.kubeconfig import default_loader
from reloader.pki.info import describe, rfc3339
from reloader.runtime.endpoints import serve_endpoints
from reloader.runtime.metrics import new_registry
from reloader.tasks import forever


async def run(settings: Settings, *, once: bool) -> None:
    controller = Controller(
        settings.directory(),
        settings.wanted(),
        default_loader(),
        exit_after=settings.exit_after,
        period=settings.sync_period,
    )
    registry = new_registry()
    registry.register(Metrics(controller))
    address = None if once else settings.metrics_address
    async with serve_endpoints(address, registry, Enroll(controller)), controller.running():
        await (controller.until(controller.is_fresh) if once else forever())


class Enroll:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    def is_ready(self) -> bool:
        return self._controller.is_ready()

    def status(self) -> dict[str, object]:
        controller = self._controller
        return {
            "certificate": describe(controller.pair.info) if controller.pair else None,
            "renew_at": rfc3339(controller.renew_at) if controller.renew_at else None,
            "pending": controller.pending,
            "error": str(controller.error) if controller.error else None,
        }
