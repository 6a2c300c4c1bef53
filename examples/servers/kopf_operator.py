"""kopf run --standalone --namespace NAMESPACE kopf_operator.py

For webhook configurations that you write. For kopf's managed ones, see ../embedded/kopf_operator.py.
"""

import math

import kopf
from policy import CERT_DIR, HOST, PORT

from reloader import CertWatcher


@kopf.on.startup()
def serve(settings: kopf.OperatorSettings, **_: object) -> None:
    settings.admission.managed = None  # kopf would pin this leaf as the caBundle, and its renewal would fail.
    settings.admission.server = kopf.WebhookServer(
        addr=HOST,
        port=PORT,
        context=CertWatcher(CERT_DIR).start().context,
        certfile=f"{CERT_DIR}/tls.crt",  # Without these two, kopf makes a certificate of its own.
        pkeyfile=f"{CERT_DIR}/tls.key",
        file_check_interval=math.inf,  # Its own reload closes the listener, and admissions fail.
    )


@kopf.on.validate("v1", "configmaps", id="validate")
def validate(name: str, **_: object) -> None:
    if name == "denied":
        raise kopf.AdmissionError("this name is not allowed")
