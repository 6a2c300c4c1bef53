"""The cert directory: publish a pair so that no reader sees half of it, and read one back.

The default layout is the kubelet's, so whatever follows a Secret volume follows this too:

    tls.crt -> ..data/tls.crt
    tls.key -> ..data/tls.key
    ..data  -> ..2026_01_02_03_04_05.k3x9q1ab/

A generation holds one pair. Only names that start with `..` belong to us outright: whatever else lies in the
directory may be someone else's, and is replaced only if the pair has a file of that name.

Every function here blocks. Call it whole, as in one thread hop, so that a cancellation cannot split it.
"""

# ruff: noqa: PTH105, PTH115, PTH208, PTH211 - Before the flip, pathlib costs as much as the system calls do.

import hashlib
import os
import re
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import partial
from pathlib import Path

from reloader.errors import CertificateError, Reason, ReloaderError
from reloader.files import Followed, make_directory, new_directory, read_file, sync_directory, write_new_file
from reloader.pki.pair import STANDARD, Pair, PartNames, read_pair
from reloader.system import IS_POSIX, require_posix

DEFAULT_PATH = Path("/tmp/k8s-webhook-server/serving-certs")

_DATA = "..data"
_STAGED_LINK = "..data_tmp"
#: In the plain layout, the digests of what we put in `ca.crt`. In the other, its link shows that it is ours.
_WRITTEN_CA = "..written_ca"
#: Starts the line of that record which names the pair's certificate file. A record may lack that line.
_HEADING = b"with "
_LONGEST_PUBLISH_SECONDS = 10
#: What the kubelet adds to each file's mode when it mounts a volume under an fsGroup.
_FS_GROUP_BITS = 0o660
_GENERATION = re.compile(r"\.\.\d{4}(_\d\d){5}\.\w+")


class Layout(StrEnum):
    SYMLINK = auto()
    #: Plain files, for servers that resolve links once. Each file is atomic, but the pair is not.
    FILES = auto()


@dataclass(frozen=True)
class CertDir:
    path: Path
    mode: int = 0o640
    layout: Layout = Layout.SYMLINK
    names: PartNames = STANDARD

    def read(self) -> Pair:
        return read_pair(self.read_files(), self.names)

    def follow(self) -> Followed[Pair]:
        """Follow the certificate and the key as they change. `ca.crt` plays no part."""
        paths = [f"{self.path}/{name}" for name in self._essential]
        return Followed(paths, partial(self._read, self._essential), partial(read_pair, names=self.names))

    def read_files(self) -> dict[str, bytes]:
        """Read the pair's files. A `ca.crt` that the user keeps here is not one of them."""
        ca = self._own_ca()
        return self._read([*self._essential, ca.name] if ca else self._essential)

    @property
    def _essential(self) -> tuple[str, str]:
        return self.names.cert, self.names.key

    def _read(self, names: Sequence[str]) -> dict[str, bytes]:
        """Read those of the files that exist, all from one generation."""
        while True:
            generation = self._generation()
            files = {}
            for name in names:
                folder = self.path / generation if generation and self._is_linked(name) else self.path
                try:
                    files[name] = read_file(folder / name)
                except (FileNotFoundError, NotADirectoryError):
                    pass
                except OSError as error:
                    raise CertificateError(
                        Reason.DISK_ERROR,
                        f"{name} cannot be read by {_user()}: {error.strerror}",
                        "give the containers one group, with the pod's supplementalGroups or fsGroup",
                    ) from error
            # If `..data` moved, the generation may have been pruned under us.
            if generation == self._generation():
                return files

    def is_tidy(self, pair: Pair) -> bool:
        """Whether the layout and modes are as `publish` leaves them, with nothing left over."""
        linked = self.layout is Layout.SYMLINK
        try:
            return not self._has_leftovers(os.listdir(self.path)) and all(
                self._is_linked(name) == linked
                and stat.S_IMODE((self.path / name).stat().st_mode) == self.mode
                for name in pair.parts(self.names)
            )
        except OSError:
            return False

    def publish(self, pair: Pair) -> None:
        """Replace the pair. Wherever this fails or is killed, the default layout keeps a whole one."""
        files = pair.parts(self.names)
        with self._disk_errors():
            make_directory(self.path)
            entries = os.listdir(self.path)
            linked = {name for name in entries if not name.startswith("..") and self._is_linked(name)}
            for name in files.keys() - linked:
                self._clear_folder(name)
            self._release_other_pair(linked)
            if self._has_leftovers(entries):  # A crash loop would otherwise pile them up.
                self._prune(_DATA, self._generation())
            if self.layout is Layout.FILES:
                self._publish_plain(files)
                return
            if not linked.issuperset(self._essential):
                self._adopt_plain_files()
            self._publish_linked(files, unlinked=files.keys() - linked)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the directory against other writers. The kernel releases the lock if the process dies."""
        require_posix("writing a cert directory")
        import fcntl

        with self._disk_errors():
            make_directory(self.path)
            descriptor = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ReloaderError(
                    Reason.LOCKED,
                    f"another reloader is writing to {self.path}",
                    "give each its own directory",
                ) from None
            yield
        finally:
            os.close(descriptor)

    def _clear_folder(self, name: str) -> None:
        """A failed `subPath` mount leaves an empty folder in a file's place. Any other folder must stay."""
        path = self.path / name
        if path.is_symlink() or not path.is_dir():
            return
        if any(path.iterdir()):
            raise ReloaderError(
                Reason.DISK_ERROR,
                f"{path} is a folder, where a file of the pair belongs",
                "move it, or give the file another name",
            )
        path.rmdir()

    def _release_other_pair(self, linked: Set[str]) -> None:
        """Turn files that were published under other names into plain files, which outlast `..data`."""
        ours = {*self._essential, self.names.ca} if self.names.cert in linked else {*self._essential}
        for name in linked - ours:
            if (target := self.path / _DATA / name).exists():
                if target.is_dir():  # A folder cannot be renamed over a link.
                    (self.path / name).unlink()
                target.replace(self.path / name)

    def _adopt_plain_files(self) -> None:
        """Links replace plain files one at a time, so first make both lead to the same pair."""
        with suppress(CertificateError):
            files = self.read().parts(self.names)
            self._publish_linked(files, unlinked=files, flips_first=True)

    def _publish_linked(
        self, files: Mapping[str, bytes], *, unlinked: Iterable[str], flips_first: bool = False
    ) -> None:
        previous = self._generation()
        generation = self._fill_generation(files)
        if flips_first:
            self._link(_DATA, generation)
        # In an empty directory these dangle until the flip, so the pair appears at once.
        for name in unlinked:
            self._link(name, f"{_DATA}/{name}")
        self._link(_DATA, generation)
        self._remove_stale_ca(files)
        if self._own_record() is not None:
            _remove(self.path / _WRITTEN_CA)
        sync_directory(self.path)
        if previous and _GENERATION.fullmatch(previous):
            # Go's certwatcher has inotify on the old files, where a flip causes no event.
            for name in self._essential:
                with suppress(OSError):
                    (self.path / previous / name).chmod(self.mode)
        self._prune(_DATA, generation, previous)

    def _publish_plain(self, files: Mapping[str, bytes]) -> None:
        generation = self.path / self._fill_generation(files)
        self._remove_stale_ca(files)
        # The record goes first and still lists the old ca.crt, so that a kill disowns neither.
        cas = [content for name, content in files.items() if name == self.names.ca]
        with suppress(OSError):
            cas += [read_file(ca)] if (ca := self._own_ca()) else []
        record = b"".join([self._record_heading, *map(_digest, cas)])
        write_new_file(generation / _WRITTEN_CA, record, self.mode)
        self._move(generation / _WRITTEN_CA, _WRITTEN_CA)
        for name in sorted(files, key=lambda name: name == self.names.cert):  # Servers watch the certificate.
            self._move(generation / name, name)
        sync_directory(self.path)
        self._prune()

    def _fill_generation(self, files: Mapping[str, bytes]) -> str:
        """Write the files into a new generation, and return its name."""
        generation = f"..{time.strftime('%Y_%m_%d_%H_%M_%S', time.gmtime())}.{os.urandom(4).hex()}"
        folder = f"{self.path}/{generation}"
        try:
            new_directory(folder)
            for name, content in files.items():
                write_new_file(f"{folder}/{name}", content, self.mode)
            sync_directory(folder)
        except OSError:
            self._prune(_DATA, self._generation())  # On a full disk, this makes room for the next try.
            raise
        return generation

    def _remove_stale_ca(self, files: Mapping[str, bytes]) -> None:
        if (ca := self._own_ca()) and ca.name not in files:
            ca.unlink(missing_ok=True)

    def _own_ca(self) -> Path | None:
        """Return the path of `ca.crt` if a publish wrote it. In doubt, the file is the user's."""
        return self.path / self.names.ca if self.names.ca and self._owns(self.names.ca) else None

    def _owns(self, ca: str) -> bool:
        if self._is_linked(ca):
            return self._is_linked(self.names.cert)
        try:
            if not (self.path / _WRITTEN_CA).exists():
                return self.layout is Layout.FILES and self._was_written_with_pair(ca)
            return _digest(read_file(self.path / ca)) in (self._own_record() or b"")
        except OSError:
            return False

    def _own_record(self) -> bytes | None:
        """Read `..written_ca`. Return None if it is absent, or belongs to a pair under other names."""
        try:
            record = read_file(self.path / _WRITTEN_CA)
        except OSError:
            return None
        is_others = record.startswith(_HEADING) and not record.startswith(self._record_heading)
        return None if is_others else record

    @property
    def _record_heading(self) -> bytes:
        return _HEADING + f"{self.names.cert}\n".encode()

    def _was_written_with_pair(self, ca: str) -> bool:
        """A directory from 0.1.0 has no record. There, our three files have one mode and nearly one time."""
        found = [(self.path / name).lstat() for name in (*self._essential, ca)]
        modes = self.mode, self.mode | _FS_GROUP_BITS
        times = [each.st_mtime for each in found]
        has_our_mode = all(stat.S_IMODE(each.st_mode) in modes for each in found)
        return has_our_mode and max(times) - min(times) < _LONGEST_PUBLISH_SECONDS

    def _link(self, name: str, target: str) -> None:
        staged = f"{self.path}/{_STAGED_LINK}"
        os.symlink(target, staged)
        self._move(staged, name)

    def _move(self, source: str | Path, name: str) -> None:
        try:
            os.replace(source, f"{self.path}/{name}")
        except IsADirectoryError:  # `..data`, after a copy that followed links.
            _remove(self.path / name)
            os.replace(source, self.path / name)

    def _prune(self, *keep: str | None) -> None:
        for name in filter(_is_own, os.listdir(self.path)):
            if name not in keep:
                with suppress(OSError):  # Another user's leftovers must not stop a rotation.
                    _remove(self.path / name)

    def _has_leftovers(self, entries: Sequence[str]) -> bool:
        expected = 3 if self.layout is Layout.SYMLINK else 0  # `..data` and two generations.
        return _STAGED_LINK in entries or sum(map(_is_own, entries)) > expected

    def _generation(self) -> str | None:
        return self._target(_DATA)

    def _is_linked(self, name: str) -> bool:
        return self._target(name) == f"{_DATA}/{name}"

    def _target(self, name: str) -> str | None:
        try:
            return os.readlink(f"{self.path}/{name}")
        except OSError:
            return None

    @contextmanager
    def _disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ReloaderError(
                Reason.DISK_ERROR,
                f"cannot write to {self.path} as {_user()}: {error.strerror}",
                "mount a writable emptyDir with free space there",
            ) from error


def _is_own(name: str) -> bool:
    return name in (_DATA, _STAGED_LINK) or bool(_GENERATION.fullmatch(name))


def _user() -> str:
    return f"user {os.geteuid()}" if IS_POSIX else "this user"


def _digest(content: bytes) -> bytes:
    return f"{hashlib.sha256(content).hexdigest()}\n".encode()


def _remove(path: Path) -> None:
    """Remove a file, a link or a whole folder. Call it only for names that start with `..`."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
