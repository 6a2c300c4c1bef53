import random
import time
from datetime import UTC, datetime, timedelta
from email.utils import formatdate

import pytest

from reloader.kube.clock import ServerClock


@pytest.mark.parametrize("garbage", ["yesterday", "Fri, 25 Dec 99999999999 12:00:00 GMT"])
def test_a_date_header_that_a_proxy_spoiled_leaves_the_time_unknown_until_the_next(garbage):
    clock = ServerClock()

    clock.set(garbage, asked_at=time.monotonic())
    assert clock.now() is None
    assert abs(clock.estimate() - datetime.now(UTC)) < timedelta(minutes=1)

    clock.set("Fri, 25 Dec 2026 12:00:00 GMT", asked_at=time.monotonic())
    assert timedelta(0) <= clock.now() - datetime(2026, 12, 25, 12, tzinfo=UTC) < timedelta(minutes=1)


class Node:
    """Stands in for the `time` module on a node whose wall clock is `skew` seconds ahead of the server's."""

    def __init__(self, skew):
        self.skew, self.server_time = skew, 1_800_000_000.0

    def time(self):
        return self.server_time + self.skew

    def monotonic(self):
        return self.server_time - 1_799_000_000


def errors(monkeypatch, skew):
    """How far ahead the estimate is after each of 300 replies. One in ten is slow, on either way."""
    node, chance = Node(skew), random.Random(1)
    monkeypatch.setattr("reloader.kube.clock.time", node)
    clock, found = ServerClock(), []
    for _ in range(300):
        asked_at, longest = node.monotonic(), chance.choices([0.01, 5], [9, 1])[0]
        node.server_time += chance.uniform(0, longest)
        header = formatdate(int(node.server_time), usegmt=True)
        node.server_time += chance.uniform(0, longest)
        clock.set(header, asked_at=asked_at)
        node.server_time += chance.uniform(0, 3)
        found.append(round(clock.estimate().timestamp() - node.server_time, 4))
    return found


def test_a_clock_that_is_right_is_never_corrected(monkeypatch):
    assert set(errors(monkeypatch, skew=0)) == {0}


@pytest.mark.parametrize("skew", [-3600, -1.6, -0.5, 0.5, 1.6, 2, 3600])
def test_the_estimate_of_a_wrong_clock_only_ever_comes_nearer(monkeypatch, skew):
    """A time that swung back and forth would cut a CA's settle time short."""
    found = errors(monkeypatch, skew)

    assert found == sorted(found, reverse=skew > 0)
    assert abs(found[0]) < 1.02
    assert abs(found[-1]) < 0.05
