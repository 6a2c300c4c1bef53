"""Test a server that uses `reloader.embedded`, with no cluster."""

from collections.abc import Iterator
from contextlib import suppress

from reloader.embedded.offline import Fake, offline

__all__ = ["Fake", "offline"]

with suppress(ImportError):  # pytest is no dependency of ours.
    import pytest

    @pytest.fixture
    def fake_cluster() -> Iterator[Fake]:
        """Run one test inside `offline()`. Import this fixture into your conftest.py."""
        with offline() as fake:
            yield fake

    __all__ += ["fake_cluster"]
