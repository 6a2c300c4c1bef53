"""kopf run --standalone --namespace NAMESPACE kopf_operator.py, on kopf 1.37 or later

For webhook configurations that you write. For kopf's managed ones, see ../embedded/kopf_operator.py.
"""

import os

import kopf
from policy import CERT_DIR, HOST, PORT

from reloader import CertWatcher

watcher = CertWatcher(CERT_DIR)


@kopf.on.startup(errors=kopf.ErrorsMode.PERMANENT)
async def serve(settings: kopf.OperatorSettings, **_: object) -> None:
    await watcher.__aenter__()  # Unlike `start()`, kopf can cancel this when it is told to stop.
    settings.admission.managed = None  # kopf would pin this leaf as the caBundle, and its renewal would fail.
    settings.admission.server = kopf.WebhookServer(
        addr=HOST,
        port=PORT,
        context=watcher.context,
        # With no files kopf makes a certificate of its own. With the real ones it closes the listener when
        # they change, and admissions fail.
        certfile=os.devnull,
        pkeyfile=os.devnull,
    )


# The id is the webhook's path, where a Service allows no `_` or capital. kopf admits all on any other path.
@kopf.on.validate("v1", "configmaps", id="validate")
def check_name(name: str, **_: object) -> None:
    if name == "denied":
        raise kopf.AdmissionError("this name is not allowed")
