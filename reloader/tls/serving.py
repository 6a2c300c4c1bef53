"""What a server has in service: a pair and a client CA, each at its last good value, in one SSLContext."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from reloader.errors import CertificateError, Fault, Reason, ReloaderError
from reloader.files import Contents, Followed, Stamps, read_file
from reloader.pki.certificate import Certificate
from reloader.pki.info import CertInfo
from reloader.pki.pair import Pair
from reloader.pki.pem import read_cas
from reloader.tls.swapping import Configure, SwappingContext

log = logging.getLogger(__name__)


class Serving:
    """Keeps a context current. It follows the client CA's file, and its owner brings each pair."""

    def __init__(
        self,
        origin: str,
        client_ca: str | os.PathLike[str] | None,
        configure: Configure | None,
        on_reload: Callable[[CertInfo], object] | None,
        catch_up: Callable[[], object] | None = None,
    ) -> None:
        """`origin` names the pairs' source. `catch_up` is for an owner that must look before each use."""
        self.origin = origin
        self._catch_up = catch_up or self._follow_client_ca
        self.context = SwappingContext(configure, self._catch_up)
        #: Why the latest offer was not taken whole, if it was not.
        self.fault: Fault | None = None
        self.reads = self.errors = 0
        self._on_reload = on_reload
        self._client_ca_file = None if client_ca is None else _follow(str(Path(client_ca).absolute()))
        self._client_ca: Sequence[Certificate] = ()
        self._client_ca_stamps = Stamps()
        self._material: tuple[Pair, Sequence[Certificate]] | None = None

    @property
    def pair(self) -> Pair | None:
        return self._material[0] if self._material else None

    def next_pair(self) -> Pair:
        """Return the pair that the next handshake will serve, or raise CertificateError."""
        self._catch_up()
        if (pair := self.pair) is None:
            raise self.unusable()
        return pair

    def unusable(self) -> CertificateError:
        fault = self.fault or Fault(Reason.MISSING, "nothing has been read")
        return CertificateError.of(fault.about(f"no usable pair in {self.origin}"))

    def client_ca_has_changed(self) -> bool:
        return self._client_ca_stamps.changed()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Hold the lock, and call `on_reload` only afterwards, so that a slow one stalls no handshake."""
        with self.context.lock:
            before = self._material
            yield
            after = self._material
        if before and after and after is not before:
            self._announce(after[0].info)

    def offer(self, pair: Pair | None, fault: Fault | None = None) -> None:
        """Take the owner's last good pair, and the fault of a newer one. Call this inside `changing`."""
        # Each part keeps its own last good value: a bad client CA does not hold back a new pair.
        client_ca_fault = self._read_client_ca()
        swap_fault = self._swap(pair)
        self._record(fault or client_ca_fault or swap_fault)
        if self._client_ca_file:
            # These are stored only after the swap, so that a handshake on another thread waits for it.
            self._client_ca_stamps = self._client_ca_file.stamps

    def serve(self, pair: Pair) -> None:
        """Put `pair` in service, or raise CertificateError."""
        with self.changing():
            self.offer(Pair(pair.chain, pair.key))  # A change of `ca.crt` alone is no reload.
            if self.fault and not (self.pair and self.pair.chain == pair.chain):
                raise CertificateError.of(self.fault)

    def refresh(self) -> None:
        """Read the client CA again, and keep the pair."""
        with self.changing():
            self.offer(self.pair)

    def _follow_client_ca(self) -> None:
        if self.client_ca_has_changed():
            self.refresh()

    def _read_client_ca(self) -> Fault | None:
        found = self._client_ca_file.read() if self._client_ca_file else ()
        if isinstance(found, ReloaderError):
            return found.fault
        self._client_ca = found
        return None

    def _swap(self, pair: Pair | None) -> Fault | None:
        if pair is None or (self._client_ca_file and not self._client_ca):
            return None
        material = (pair, self._client_ca)
        if material != self._material:
            try:
                self.context.swap(*material)
            except CertificateError as error:
                return error.fault
            except Exception as error:
                if self._material is None:
                    raise
                return Fault(Reason.BAD_CONFIG, f"cannot build a context: {error!r}")
            self._material = material
        return None

    def _record(self, fault: Fault | None) -> None:
        self.reads += 1
        if fault:
            self.errors += 1
            if self.pair and fault != self.fault:
                log.warning("%s: %s; still serving %s", self.origin, fault, self.pair.info)
        self.fault = fault

    def _announce(self, info: CertInfo) -> None:
        log.info("now serving %s", info)
        if self._on_reload:
            try:
                self._on_reload(info)
            except Exception:
                log.exception("on_reload failed; the new pair is served all the same")


def _follow(client_ca: str) -> Followed[Sequence[Certificate]]:
    def read() -> Contents:
        try:
            return {client_ca: read_file(client_ca)}
        except OSError as error:
            cause = f"the client CA {client_ca} cannot be read: {error.strerror}"
            raise CertificateError(Reason.MISSING, cause, "mount it there") from error

    return Followed([client_ca], read, lambda contents: read_cas(contents[client_ca], client_ca))
