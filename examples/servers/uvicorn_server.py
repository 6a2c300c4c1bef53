"""WEB_CONCURRENCY=2 python uvicorn_server.py, on uvicorn 0.47 or later"""

from ssl import SSLContext

import uvicorn
from policy import CERT_DIR, HOST, KEEP_ALIVE_SECONDS, PORT, exit_on_sigterm

from reloader import CertWatcher


def tls(*_: object) -> SSLContext:
    """Each worker calls this once. With several workers, it has to be a function of a module."""
    return CertWatcher(CERT_DIR).start().context


if __name__ == "__main__":
    exit_on_sigterm()
    CertWatcher(CERT_DIR).start().close()  # Wait here: uvicorn heeds no signal while it waits for `tls`.
    uvicorn.run(
        "fastapi_app:app",
        host=HOST,
        port=PORT,
        ssl_context_factory=tls,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
    )
