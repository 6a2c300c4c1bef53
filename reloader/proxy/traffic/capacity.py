"""How many connections the process can hold, and what each may cost."""

from asyncio.sslproto import SSLProtocol

from reloader.runtime.process import allow_open_files

MAX_CONNECTIONS = 4096
MAX_UNAUTHENTICATED = 512
# For the metrics port, the controller's watches, files, and dropped connections that are still closing.
_RESERVED_DESCRIPTORS = 256
_FEWEST_CONNECTIONS = 16
_TLS_BUFFER_BYTES = 32 * 1024


def claim() -> int:
    """Set the process up for many connections, and return how many. Each needs a second, upstream."""
    # asyncio gives every TLS connection a buffer of 256 KiB, idle or not, and has no setting for that.
    SSLProtocol.max_size = _TLS_BUFFER_BYTES
    allowed = allow_open_files(2 * MAX_CONNECTIONS + _RESERVED_DESCRIPTORS)
    return max(_FEWEST_CONNECTIONS, (allowed - _RESERVED_DESCRIPTORS) // 2)
