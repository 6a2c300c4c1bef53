"""gunicorn flask_app:app, on gunicorn 21 or later"""

from ssl import SSLContext

from policy import CERT_DIR, HOST, KEEP_ALIVE_SECONDS, PORT, exit_on_sigterm

from reloader import CertWatcher

bind, workers = f"{HOST}:{PORT}", 2
threads, keepalive = 4, KEEP_ALIVE_SECONDS  # Without threads, each admission costs a handshake.
certfile = "/dev/null"  # This only turns TLS on.
watcher = CertWatcher(CERT_DIR)


def on_starting(_arbiter: object) -> None:
    exit_on_sigterm()
    watcher.start()


def ssl_context(_config: object, _default: object) -> SSLContext:
    """Called for each connection, so the watcher is made outside."""
    return watcher.context
