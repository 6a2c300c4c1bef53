"""Read, write and follow a file. Whatever reads or writes here blocks."""

import os
import stat
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Generic, TypeVar

from reloader.errors import CertificateError, Reason, ReloaderError
from reloader.pki.pem import MAX_BYTES
from reloader.system import IS_POSIX

_T = TypeVar("_T")
_NO_BLOCKING = os.O_NONBLOCK if IS_POSIX else 0

#: None for a file that is not there.
FileStamp = tuple[int, int, int, int] | None
#: What files hold, by name.
Contents = Mapping[str, bytes]

#: What each pipe gave. It is kept for the whole process, since a second read would find nothing.
_drained: dict[tuple[str, int, int], bytes] = {}


def read_file(path: str | Path, limit: int = MAX_BYTES) -> bytes:
    """At most one byte more than `limit`. A pipe in the file's place does not block."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _NO_BLOCKING)) as file:
        size = os.fstat(file.fileno()).st_size
        return file.read(min(size, limit) + 1) or b""


def read_file_or_pipe(path: Path, limit: int = MAX_BYTES) -> bytes:
    """For a path that may be `/dev/stdin` or `<(command)`. A pipe is waited for, and read only once."""
    found = path.stat()
    if stat.S_ISREG(found.st_mode):
        return read_file(path, limit)
    pipe = str(path), found.st_dev, found.st_ino
    if pipe not in _drained:
        with path.open("rb") as file:
            _drained[pipe] = file.read(limit + 1)
    return _drained[pipe]


def read_files(paths: Iterable[str]) -> Contents:
    """Raises CertificateError."""
    contents = {}
    for path in paths:
        try:
            contents[path] = read_file(path)
        except OSError as error:
            raise CertificateError(
                Reason.DISK_ERROR,
                f"cannot read {path}: {error.strerror}",
                "check the mount and its permissions",
            ) from error
    return contents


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


def make_directory(path: Path) -> None:
    """With its parents. Each that is new is open to all whatever the umask: files carry the protection."""
    if not path.is_dir():
        make_directory(path.parent)
        path.mkdir(exist_ok=True)  # Another thread may have made it meanwhile.
        # The inherited set-group-ID bit is what gives new files the pod's fsGroup.
        path.chmod(0o755 | (path.stat().st_mode & stat.S_ISGID))


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def stamp(path: str) -> FileStamp:
    """A value that changes when the file behind `path` does. Cheap enough for every handshake."""
    try:
        found = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


class Stamps:
    """Whether files need reading again. Take it before the read, so that a change during it counts."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._seen = {path: stamp(path) for path in paths}
        self._is_unread = False

    @property
    def paths(self) -> list[str]:
        return list(self._seen)

    def add(self, path: str) -> None:
        self._seen[path] = stamp(path)

    def read_failed(self) -> None:
        """The cause may pass with no change to the files, so they count as changed.

        The exception is a missing file, whose return does show in its stamp.
        """
        self._is_unread = None not in self._seen.values()

    def changed(self) -> bool:
        for path, seen in self._seen.items():  # Quicker than `any`, and every handshake comes here.
            if stamp(path) != seen:
                return True
        return self._is_unread


class Followed(Generic[_T]):
    """What some files hold, parsed once for each new content. It is for one thread at a time.

    A ReloaderError from `read` or `parse` is returned, not raised: each caller has its own rule for what
    holds meanwhile. Until there is news the result is the same object, so `is` tells.
    """

    def __init__(
        self, paths: Iterable[str], read: Callable[[], Contents], parse: Callable[[Contents], _T]
    ) -> None:
        #: The files as they were before the latest read.
        self.stamps = Stamps(paths)
        self._read = read
        self._parse = parse
        self._parsed: tuple[Contents, _T | ReloaderError] | None = None
        self._failure: ReloaderError | None = None

    def read(self) -> _T | ReloaderError:
        """Read now. This also finds a rewrite too quick to show in the stamps."""
        stamps = Stamps(self.stamps.paths)
        try:
            contents = self._read()
        except ReloaderError as error:
            stamps.read_failed()
            if self._failure is None or self._failure.fault != error.fault:
                self._failure = error
            self.stamps = stamps
            return self._failure
        if self._parsed is None or contents != self._parsed[0]:
            try:
                self._parsed = contents, self._parse(contents)
            except ReloaderError as error:
                self._parsed = contents, error
        self.stamps, self._failure = stamps, None
        return self._parsed[1]
