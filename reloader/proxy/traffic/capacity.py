"""How many connections the process can hold."""

from reloader.runtime.process import allow_open_files

MAX_CONNECTIONS = 4096
MAX_UNAUTHENTICATED = 512
# For the metrics port, the controller's watches, files, and dropped connections that are still closing.
_RESERVED_DESCRIPTORS = 256
_FEWEST_CONNECTIONS = 16


def claim() -> int:
    """Set the process up for many connections, and return how many. Each needs a second, upstream."""
    allowed = allow_open_files(2 * MAX_CONNECTIONS + _RESERVED_DESCRIPTORS)
    return max(_FEWEST_CONNECTIONS, (allowed - _RESERVED_DESCRIPTORS) // 2)
