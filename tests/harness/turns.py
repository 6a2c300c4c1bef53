"""Cancel a job at every turn of the event loop, to show that it ends wherever the cancellation falls."""

import asyncio
import itertools
import selectors

from tests.harness.waiting import PATIENCE


class _Turns(selectors.DefaultSelector):
    """The event loop asks its selector once in each turn. `before_turn` returns True if it made work."""

    def __init__(self):
        super().__init__()
        self.before_turn = lambda: False

    def select(self, timeout=None):
        return super().select(0 if self.before_turn() else timeout)


def cancel_at_every_turn(make_job):
    """`make_job()` returns a coroutine, and a function that tells when it has been far enough.

    The job is run afresh for each turn up to that point. Returns how many turns there were.
    """
    for turn in itertools.count():
        selector = _Turns()
        with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(selector)) as runner:  # noqa: B023
            if runner.run(_cancel_at(turn, selector, make_job)):
                return turn
    raise AssertionError


async def _cancel_at(turn, selector, make_job):
    job, is_far_enough = make_job()
    task, turns, was_far_enough = asyncio.ensure_future(job), itertools.count(), []

    def before_turn():
        if was_far_enough or not (next(turns) == turn or is_far_enough()):
            return False
        was_far_enough.append(is_far_enough())
        task.cancel()
        return True

    selector.before_turn = before_turn
    await asyncio.wait([task], timeout=PATIENCE)
    assert task.done(), f"it outlived a cancellation at turn {turn}"
    assert task.cancelled(), f"cancelled at turn {turn}, it ended with {task.exception()!r}"
    ours = [each for each in asyncio.all_tasks() if "/reloader/" in each.get_coro().cr_code.co_filename]
    assert not ours, f"cancelled at turn {turn}, it left tasks behind"
    return was_far_enough[0]
