"""python replica.py PORT KIND/NAME: a threaded webhook server on a ManagedCertificate."""

import logging
import sys
import threading

from reloader.embedded import ManagedCertificate
from tests.harness.webhook import TlsServer

logging.basicConfig(level=logging.INFO)
with (
    ManagedCertificate("policy-tls", service="webhook", inject=sys.argv[2], settle=0.3) as certificate,
    TlsServer(certificate.context, int(sys.argv[1])),
):
    threading.Event().wait()
