import asyncio
from datetime import timedelta

import pytest

from reloader.signer.queue import Lane, WorkQueue


@pytest.fixture
def queue():
    return WorkQueue(timedelta(minutes=5))


async def test_a_key_waits_once_and_keeps_its_place(queue):
    for key in "abacba":
        queue.add(key)

    assert [await queue.take() for _ in range(len(queue))] == ["a", "b", "c"]


async def test_a_key_added_while_taken_comes_round_only_after_its_release(queue):
    queue.add("a")
    await queue.take()
    queue.add("a")
    queue.add("b")
    assert await queue.take() == "b"

    queue.release("a")

    assert await queue.take() == "a"
    assert len(queue) == 0


async def test_each_key_backs_off_on_its_own_until_forgotten(queue):
    first, *_, fifth = (queue.retry("a") for _ in range(5))
    assert max(first, queue.retry("b")) <= 0.25 < 2 <= fifth
    assert queue.retry("c", retry_after=60) >= 60

    queue.forget("a")

    assert queue.retry("a") <= 0.25
    assert {await queue.take(), await queue.take()} == {"a", "b"}


async def test_a_change_cuts_a_backoff_short_and_a_revisit_does_not(queue):
    for key in "ab":
        queue.retry(key, retry_after=300)

    queue.revisit("a")
    queue.add("b")
    queue.revisit("c")

    async with asyncio.timeout(30):
        assert [await queue.take(), await queue.take()] == ["b", "c"]
    assert len(queue) == 1


async def test_approved_work_goes_first_and_revisits_last(queue):
    queue.revisit("old")
    for key in ("pending", "then approved"):
        queue.add(key)
    for key in ("approved", "then approved"):
        queue.add(key, Lane.APPROVED)
    queue.revisit("approved")

    assert [await queue.take() for _ in range(len(queue))] == ["approved", "then approved", "pending", "old"]
