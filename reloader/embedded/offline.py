"""What takes the cluster's place in a test. `reloader.testing` is its public face."""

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


class Switch:
    """One `offline()` block."""

    #: What the watchers' `ready` says.
    is_ready = True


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
        return self._serving.pair is not None and all(switch.is_ready for switch in _switches)

    @property
    def is_alive(self) -> bool:
        return self.is_running

    @property
    def ca_bundle(self) -> bytes:
        return authority().cert_pem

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
        self._serving.serve(serving_pair(authority(), generate_key(), self._hosts, _LEAF_LIFETIME, now))


# For the whole process, and not one context: a test client starts the application on another thread.
_switches: list[Switch] = []
#: One that a module started at its import is still here in later tests.
_running: weakref.WeakSet[StandIn] = weakref.WeakSet()
_lock = threading.Lock()


@contextmanager
def switched_on() -> Iterator[Switch]:
    authority()  # Now, so that two threads cannot each make one.
    _switches.append(switch := Switch())
    try:
        yield switch
    finally:
        _switches.remove(switch)


def stand_in(serving: Serving, hosts: Sequence[str]) -> StandIn | None:
    """None outside a test."""
    return StandIn(serving, hosts) if _switches else None


def running() -> list[StandIn]:
    with _lock:
        return list(_running)


@cache
def authority() -> Pair:
    """One for the process, so that a watcher which outlives a test is still trusted in the next."""
    return new_ca(subject_name("reloader.testing"), generate_key(), _CA_LIFETIME, datetime.now(UTC))
