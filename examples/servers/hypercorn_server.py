"""python hypercorn_server.py, on hypercorn 0.15 or later"""

import asyncio
from ssl import SSLContext

from fastapi_app import app
from hypercorn.asyncio import serve
from hypercorn.config import Config
from policy import CERT_DIR, HOST, KEEP_ALIVE_SECONDS, PORT, exit_on_sigterm

from reloader import CertWatcher

# Without ALPN, hypercorn loses HTTP/2.
watcher = CertWatcher(CERT_DIR, configure=lambda context: context.set_alpn_protocols(["h2", "http/1.1"]))


class Watching(Config):
    ssl_enabled = True
    keep_alive_timeout = KEEP_ALIVE_SECONDS

    def create_ssl_context(self) -> SSLContext:
        return watcher.context


if __name__ == "__main__":
    exit_on_sigterm()
    with watcher:
        asyncio.run(serve(app, Watching.from_mapping(bind=[f"{HOST}:{PORT}"])))
