"""For flask_webhook.py, on gunicorn 21 or later."""

import signal
import sys
from ssl import SSLContext

from gunicorn.arbiter import Arbiter
from gunicorn.workers.base import Worker

bind, workers = ":9443", 2
threads, keepalive = 4, 100  # Longer than the API server keeps an idle connection.
timeout = 90  # Longer than `wait`, which a gevent worker may spend on its start.
certfile = "/dev/null"  # This only turns TLS on.


def on_starting(master: Arbiter) -> None:
    """Each worker is then forked with a pair, even while the API server is down."""
    if master.cfg.worker_class_str != "gevent":
        start_certificate()


def post_worker_init(worker: Worker) -> None:
    """gevent replaces threads and sockets in each worker, which nothing that is already running survives."""
    if worker.cfg.worker_class_str == "gevent" and worker.alive:
        start_certificate()


def start_certificate() -> None:
    from flask_webhook import certificate

    gunicorns = signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # So that SIGTERM ends the wait.
    certificate.start()
    signal.signal(signal.SIGTERM, gunicorns)


def ssl_context(_config: object, _default: object) -> SSLContext:
    from flask_webhook import certificate

    return certificate.context
