"""python hypercorn_server.py"""

import asyncio
from ssl import SSLContext

from fastapi_app import app
from hypercorn.asyncio import serve
from hypercorn.config import Config
from policy import CERT_DIR, HOST, KEEP_ALIVE_SECONDS, PORT

from reloader import CertWatcher


class Watching(Config):
    ssl_enabled = True
    keep_alive_timeout = KEEP_ALIVE_SECONDS

    def create_ssl_context(self) -> SSLContext:
        return (
            CertWatcher(CERT_DIR, configure=lambda c: c.set_alpn_protocols(["h2", "http/1.1"]))
            .start()
            .context
        )


asyncio.run(serve(app, Watching.from_mapping(bind=[f"{HOST}:{PORT}"])))
