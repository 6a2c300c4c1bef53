import asyncio
import time
from datetime import timedelta
from pathlib import Path

import pytest

from reloader.errors import Reason, ReloaderError
from reloader.programs import run_program
from reloader.runtime import loop
from reloader.runtime.loop import SyncLoop
from reloader.tasks import Background, forever
from tests.harness.waiting import PATIENCE, eventually, until

DAY = timedelta(days=1)


@pytest.mark.parametrize("jump", [2 * DAY, -2 * DAY], ids=["forward", "back"])
async def test_a_jump_of_the_wall_clock_runs_the_step(monkeypatch, jump):
    times, real = [], time.time

    async def step(now):
        times.append(now)
        return now + DAY

    monkeypatch.setattr(loop, "NAP_SECONDS", 0.01)
    async with Background(SyncLoop(step, DAY).run):
        await eventually(lambda: times)
        monkeypatch.setattr(time, "time", lambda: real() + jump.total_seconds())
        await eventually(lambda: len(times) >= 2)

    assert round((times[1] - times[0]) / DAY) == jump.days


async def test_a_foreseen_fault_is_retried_and_a_wake_during_a_step_is_kept():
    runs = []

    async def step(now):
        runs.append(now)
        if len(runs) == 1:
            raise ReloaderError(Reason.DISK_ERROR, "full")
        if len(runs) == 2:
            syncing.wake()

    syncing = SyncLoop(step, DAY)
    async with Background(syncing.run):
        await eventually(lambda: len(runs) >= 3)

    assert len(runs) == 3


async def fails():
    raise KeyError("a bug")


async def returns():
    pass


async def is_cancelled():
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("job", "error"), [(fails, KeyError), (returns, RuntimeError), (is_cancelled, RuntimeError)]
)
async def test_a_task_that_ends_for_any_cause_fails_the_block(job, error):
    with pytest.raises(error):
        async with Background(forever, job):
            await forever()


@pytest.mark.parametrize("where", ["the block", "a job"])
async def test_an_exception_keeps_its_context(where):
    async def fails_while_handling():
        try:
            raise KeyError("the first fault")
        except KeyError:
            raise ValueError("the second")  # noqa: B904

    job, block = (forever, fails_while_handling) if where == "the block" else (fails_while_handling, forever)
    with pytest.raises(ValueError, match="the second") as failure:
        async with Background(job):
            await block()

    assert (type(failure.value.__context__), failure.value.__suppress_context__) == (KeyError, False)


async def test_a_program_that_hangs_is_given_up():
    with pytest.raises(ChildProcessError, match="did not finish"):
        await asyncio.wait_for(run_program(["sleep", "100"], {}, timeout=0.1), PATIENCE)


@pytest.mark.parametrize("when", ["while it starts", "later"])
async def test_a_program_that_is_given_up_is_ended_with_its_children(tmp_path, when):
    pids = tmp_path / "pids"
    script = 'sleep 100 & echo $$ $! > "$PIDS"; wait'
    running = asyncio.create_task(run_program(["sh", "-c", script], {"PIDS": str(pids)}, timeout=100))
    while when == "while it starts" and not pids.exists() and not running.done():
        await asyncio.sleep(0)
        time.sleep(0.1)  # Holds the event loop, so that the program gets ahead of asyncio's setting it up.
    if when == "later":
        await eventually(pids.exists)
    shell, child = until(pids.read_text).split()
    assert is_running(shell) and is_running(child)

    running.cancel()

    await eventually(lambda: not is_running(shell) and not is_running(child), "both to end")
    with pytest.raises(asyncio.CancelledError):
        await running


def is_running(pid):
    """An orphan that has ended stays a zombie where the first process reaps none, as in many containers."""
    try:
        return "(zombie)" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False
