"""Read, write and follow a file. Whatever reads or writes here blocks."""

# ruff: noqa: PTH101, PTH102, PTH112, PTH116 - A handshake or a publish waits here, and pathlib is slow.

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
    """Read at most one byte more than `limit`. A pipe in the file's place does not block."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _NO_BLOCKING)) as file:
        size = os.fstat(file.fileno()).st_size
        return file.read(min(size, limit) + 1) or b""


def read_file_or_pipe(path: Path, limit: int = MAX_BYTES) -> bytes:
    """Read a path that may be `/dev/stdin` or `<(command)`. A pipe is waited for, and read only once."""
    found = path.stat()
    if stat.S_ISREG(found.st_mode):
        return read_file(path, limit)
    pipe = str(path), found.st_dev, found.st_ino
    if pipe not in _drained:
        with path.open("rb") as file:
            _drained[pipe] = file.read(limit + 1)
    return _drained[pipe]


def read_files(paths: Iterable[str]) -> Contents:
    """Read each file, or raise a CertificateError that names the one that cannot be read."""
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
    """Create a file with `mode`, whatever the umask. Only its owner can read it until it is complete."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        while content:
            content = content[os.write(descriptor, content) :]
        os.fchmod(descriptor, mode)
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_directory(path: Path) -> None:
    """Make a directory and its parents, where they are missing."""
    if not path.is_dir():
        make_directory(path.parent)
        new_directory(str(path))


def new_directory(path: str) -> None:
    """Make a directory that anyone may enter, whatever the umask. The files' modes protect what is in it."""
    try:
        os.mkdir(path)
    except FileExistsError:
        if not os.path.isdir(path):  # If it is one, another thread has just made it.
            raise
    # The inherited set-group-ID bit is what gives new files the pod's fsGroup.
    os.chmod(path, 0o755 | (os.stat(path).st_mode & stat.S_ISGID))


def sync_directory(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def stamp(path: str) -> FileStamp:
    """Return a value that changes when the file does. It is cheap enough to call for every handshake."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


class Stamps:
    """Tells whether files have changed. Make it before reading them, so that a change meanwhile counts."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._seen = {path: stamp(path) for path in paths}
        self._is_unread = False

    @property
    def paths(self) -> list[str]:
        return list(self._seen)

    def add(self, path: str) -> None:
        self._seen[path] = stamp(path)

    def read_failed(self) -> None:
        """Count the files as changed, since the cause of a failed read may pass with no change to them.

        A missing file is the exception, because its stamp shows when it is back.
        """
        self._is_unread = None not in self._seen.values()

    def changed(self) -> bool:
        for path, seen in self._seen.items():  # Quicker than `any`, and every handshake comes here.
            if stamp(path) != seen:
                return True
        return self._is_unread


class Followed(Generic[_T]):
    """Reads some files, and parses them again only when their content changes. It is not thread-safe.

    A ReloaderError from `read` or `parse` is returned, not raised, since each caller has its own rule for
    what to use meanwhile. While nothing changes, the result is the same object, so callers compare by `is`.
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
