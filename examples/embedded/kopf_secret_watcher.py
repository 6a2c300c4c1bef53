"""kopf run --standalone --namespace policy kopf_secret_watcher.py, on kopf 1.37 or later.

For a Secret that something else issues, and a webhook configuration that you write, with the path /owned.
"""

import os

import kopf

from reloader.embedded import SecretWatcher

watcher = SecretWatcher("policy-tls")


@kopf.on.startup(errors=kopf.ErrorsMode.PERMANENT)
async def serve(settings: kopf.OperatorSettings, **_: object) -> None:
    await watcher.__aenter__()  # Unlike `start()`, kopf can cancel this when it is told to stop.
    settings.admission.managed = None  # kopf would write a caBundle of its own.
    settings.admission.server = kopf.WebhookServer(
        port=9443,
        context=watcher.context,
        certfile=os.devnull,  # Without these two, kopf makes a certificate of its own. Ours ignores them.
        pkeyfile=os.devnull,
    )


@kopf.on.cleanup()
def stop(**_: object) -> None:
    watcher.close()


# The id is the webhook's path, where a Service allows no `_` or capital. kopf admits all on any other path.
@kopf.on.validate("v1", "configmaps", id="owned")
def check_owner(labels: kopf.Labels, **_: object) -> None:
    if "owner" not in labels:
        raise kopf.AdmissionError("add an owner label")
