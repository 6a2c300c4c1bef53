"""Read, write and follow a file."""

import os
from pathlib import Path

from reloader.pki.pem import MAX_BYTES

FileStamp = tuple[int, int, int, int] | None


def stamp(path: str) -> FileStamp:
    """A value that changes when the file behind `path` does. Cheap enough for every handshake."""
    try:
        found = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def read_file(path: str | Path) -> bytes:
    """At most one byte more than the PEM reader takes. A pipe in the file's place does not block."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        size = os.fstat(file.fileno()).st_size
        return file.read(min(size, MAX_BYTES) + 1) or b""


def write_new_file(path: str | Path, content: bytes, mode: int) -> None:
    """It is closed to others until it is complete, and has `mode` whatever the umask."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        while content:
            content = content[os.write(descriptor, content) :]
        os.fchmod(descriptor, mode)
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
