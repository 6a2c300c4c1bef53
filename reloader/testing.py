"""Test a server that uses `reloader.embedded`, with no cluster. docs/testing.md is the manual."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from reloader.embedded import offline as _offline

__all__ = ["Fake", "offline"]


class Fake:
    """Stands in for the cluster. `offline()` gives one."""

    def __init__(self, switch: _offline.Switch) -> None:
        self._switch = switch

    @property
    def ca_bundle(self) -> bytes:
        """The CA of every fake leaf, in PEM. Its key exists only in this process's memory."""
        return _offline.authority().cert_pem

    @property
    def ready(self) -> bool:
        """What the watchers' `ready` says. Set it to test a readiness probe."""
        return self._switch.is_ready

    @ready.setter
    def ready(self, value: bool) -> None:
        self._switch.is_ready = value

    def client_context(self) -> ssl.SSLContext:
        """Trusts the fake leaves, from before and after a rotation, and nothing else."""
        return ssl.create_default_context(cadata=self.ca_bundle.decode())

    def rotate(self) -> None:
        """Give each running watcher a new leaf. On return it is served, and `on_reload` has been called."""
        if not (running := _offline.running()):
            raise RuntimeError("no watcher is running offline; start the application before rotate()")
        for stand_in in running:
            stand_in.issue()


@contextmanager
def offline() -> Iterator[Fake]:
    """A SecretWatcher or ManagedCertificate that starts in this block starts at once, and calls no cluster.

    That holds on every thread, and the watcher stays so until it is closed.
    """
    with _offline.switched_on() as switch:
        yield Fake(switch)


with suppress(ImportError):  # pytest is no dependency of ours.
    import pytest

    @pytest.fixture
    def fake_cluster() -> Iterator[Fake]:
        """`offline()` for one test. Import it into your conftest.py."""
        with offline() as fake:
            yield fake

    __all__ += ["fake_cluster"]
