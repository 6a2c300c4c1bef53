"""A fake that takes the cluster's place in a test. `reloader.testing` exports it."""

import ssl
import threading
import weakref
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache

from reloader.pki.issue import new_ca, serving_pair, subject_name
from reloader.pki.keys import generate_key
from reloader.pki.pair import Pair
from reloader.tls.serving import Serving

LOOPBACK = ("localhost", "127.0.0.1", "::1")
_CA_LIFETIME = timedelta(days=3650)
_LEAF_LIFETIME = timedelta(days=7)


class Fake:
    """Stands in for the cluster. `offline()` gives one."""

    #: The value of the watchers' `ready`. Set it to test a readiness probe.
    ready: bool = True

    @property
    def ca_bundle(self) -> bytes:
        """The CA of every fake leaf, in PEM. Its key exists only in this process's memory."""
        return _authority().cert_pem

    def client_context(self) -> ssl.SSLContext:
        """Return a context that trusts only the fake leaves, from before and after a rotation."""
        return ssl.create_default_context(cadata=self.ca_bundle.decode())

    def rotate(self) -> None:
        """Give each running watcher a new leaf. On return it is served, and `on_reload` has been called."""
        with _lock:
            running = list(_running)
        if not running:
            raise RuntimeError("no watcher is running offline; start the application before rotate()")
        for each in running:
            each.issue()


class StandIn:
    """Has the members of a Follower, with no thread and no request."""

    def __init__(self, serving: Serving, hosts: Sequence[str]) -> None:
        self._serving = serving
        self._hosts = list(dict.fromkeys([*(host.removesuffix(".") for host in hosts), *LOOPBACK]))

    @property
    def is_running(self) -> bool:
        return self in _running

    @property
    def is_ready(self) -> bool:
        return self._serving.pair is not None and all(fake.ready for fake in _fakes)

    @property
    def is_alive(self) -> bool:
        return self.is_running

    @property
    def ca_bundle(self) -> bytes:
        return _authority().cert_pem

    def status(self) -> dict[str, object]:
        return {"crash": None, "offline": True}

    def starting(self) -> Generator[float, None, None]:
        if not self.is_running:
            self.issue()
            with _lock:
                _running.add(self)
        yield from ()

    def stopping(self) -> Generator[float, None, None]:
        with _lock:
            _running.discard(self)
        yield from ()

    def issue(self) -> None:
        now = datetime.now(UTC)
        self._serving.serve(serving_pair(_authority(), generate_key(), self._hosts, _LEAF_LIFETIME, now))


#: This is for the whole process, since a test client starts the application on another thread.
_fakes: list[Fake] = []
#: A watcher that a module started at its import is still here in later tests.
_running: weakref.WeakSet[StandIn] = weakref.WeakSet()
_lock = threading.Lock()


@contextmanager
def offline() -> Iterator[Fake]:
    """A SecretWatcher or ManagedCertificate that starts in this block starts at once, and calls no cluster.

    That holds on every thread, and the watcher stays so until it is closed.
    """
    _authority()  # It is made now, so that two threads cannot each make one.
    _fakes.append(fake := Fake())
    try:
        yield fake
    finally:
        _fakes.remove(fake)


def stand_in(serving: Serving, hosts: Sequence[str]) -> StandIn | None:
    """Return what replaces a watcher's Follower in an `offline()` block, or None outside one."""
    return StandIn(serving, hosts) if _fakes else None


@cache
def _authority() -> Pair:
    """Return the process's one fake CA, so that a watcher which outlives a test is trusted in the next."""
    return new_ca(subject_name("reloader.testing"), generate_key(), _CA_LIFETIME, datetime.now(UTC))
