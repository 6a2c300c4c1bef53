"""No loop outlives its cancellation. every_role/test_cancellation.py shows the same of whole roles."""

import asyncio
from contextlib import suppress
from datetime import timedelta

import pytest

from reloader.errors import Reason, ReloaderError
from reloader.runtime.loop import SyncLoop
from reloader.tasks import Background, forever
from tests.harness.turns import cancel_at_every_turn


async def turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def refused():
    await turns(2)
    raise ReloaderError(Reason.FORBIDDEN, "refused")


async def slow_to_stop():
    try:
        await forever()
    finally:
        await turns(3)


async def fails_to_stop():
    try:
        await forever()
    finally:
        await refused()


async def the_block_fails():
    async with Background(slow_to_stop):
        await refused()


async def a_job_fails():
    async with Background(slow_to_stop, refused):
        await forever()


async def a_job_fails_as_it_stops():
    async with Background(fails_to_stop):
        await turns(2)


async def an_outer_job_fails_while_an_inner_block_unwinds():
    async with Background(refused), Background(slow_to_stop):
        await refused()


STEPS = [
    the_block_fails,
    a_job_fails,
    a_job_fails_as_it_stops,
    an_outer_job_fails_while_an_inner_block_unwinds,
]


async def a_cleanup_fails():
    try:
        await turns(2)
    finally:
        await refused()


async def a_library_swallows_it():
    with suppress(asyncio.CancelledError):
        await turns(2)


@pytest.mark.parametrize("step", STEPS)
def test_a_block_with_jobs_passes_a_cancellation_on_at_any_turn(step):
    """The loop here has no guard of its own."""

    def make_job():
        failures = []

        async def retry():
            while True:
                try:
                    await step()
                except ReloaderError as error:
                    failures.append(error)

        return retry(), lambda: len(failures) == 2

    assert cancel_at_every_turn(make_job) > 10


@pytest.mark.parametrize("step", [*STEPS, a_cleanup_fails, a_library_swallows_it])
def test_a_sync_loop_ends_whatever_its_step_makes_of_the_cancellation(step):
    def make_job():
        steps = []

        async def reconcile(now):
            steps.append(now)
            loop.wake()
            await step()

        loop = SyncLoop(reconcile, timedelta(days=1))
        return loop.run(), lambda: len(steps) == 3

    assert cancel_at_every_turn(make_job) > 4


@pytest.mark.parametrize("step", STEPS)
async def test_a_failure_leaves_no_cancellation_pending(step):
    with pytest.raises(ReloaderError):
        await step()

    assert asyncio.current_task().cancelling() == 0


async def test_a_job_that_is_stopped_fails_nothing_and_one_that_is_started_later_is_supervised():
    with pytest.raises(ReloaderError):
        async with Background() as jobs:
            await asyncio.wait([jobs.stop(stopped := jobs.start(slow_to_stop))])
            jobs.start(refused)
            await forever()

    assert stopped.cancelled()
