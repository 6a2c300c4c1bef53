"""gunicorn flask_app:app"""

from ssl import SSLContext

from policy import CERT_DIR, HOST, KEEP_ALIVE_SECONDS, PORT

from reloader import CertWatcher

bind, workers = f"{HOST}:{PORT}", 2
threads, keepalive = 4, KEEP_ALIVE_SECONDS  # Without threads, each admission costs a handshake.
certfile, keyfile = f"{CERT_DIR}/tls.crt", f"{CERT_DIR}/tls.key"  # These only turn TLS on.
watcher = CertWatcher(CERT_DIR).start()


def ssl_context(_config: object, _default: object) -> SSLContext:
    """Called for each connection, so the watcher is made outside."""
    return watcher.context
