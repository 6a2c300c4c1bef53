"""WEB_CONCURRENCY=2 python uvicorn_server.py"""

from ssl import SSLContext

import uvicorn
from policy import CERT_DIR, HOST, KEEP_ALIVE_SECONDS, PORT

from reloader import CertWatcher


def tls(*_: object) -> SSLContext:
    """Each worker calls this once."""
    return CertWatcher(CERT_DIR).start().context


if __name__ == "__main__":
    uvicorn.run(
        "fastapi_app:app",
        host=HOST,
        port=PORT,
        ssl_context_factory=tls,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
    )
