from datetime import UTC, datetime, timedelta

import pytest

from reloader.kube.clock import ServerClock


@pytest.mark.parametrize("garbage", ["yesterday", "Fri, 25 Dec 99999999999 12:00:00 GMT"])
def test_a_date_header_that_a_proxy_spoiled_leaves_the_time_unknown_until_the_next(garbage):
    clock = ServerClock()

    clock.set(garbage)
    assert clock.now() is None

    clock.set("Fri, 25 Dec 2026 12:00:00 GMT")
    assert timedelta(0) <= clock.now() - datetime(2026, 12, 25, 12, tzinfo=UTC) < timedelta(minutes=1)
