"""Tasks that cannot die unnoticed, or outlive their cancellation.

`asyncio.TaskGroup` will not do. Before Python 3.13, a group that is unwinding from an error swallows a
cancellation, so a caller that retries after that error never ends.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

Job = Callable[[], Awaitable[object]]


class Background:
    """Runs endless jobs beside an `async with` block. If one ends, for any cause, the block fails with it.

    The block is left only when every job has stopped. A cancellation from outside outranks any failure.
    """

    def __init__(self, *jobs: Job) -> None:
        self._first_jobs = jobs
        self._running: set[asyncio.Task[None]] = set()
        self._told_to_stop: set[asyncio.Task[None]] = set()
        self._finite: set[asyncio.Task[None]] = set()
        #: The first job to fail is the cause. Later failures only follow from it.
        self._failure: BaseException | None = None
        self._is_leaving = False
        self._has_interrupted_block = False

    def start(self, job: Job) -> asyncio.Task[None]:
        """Add a job, from inside the block."""

        async def run() -> None:
            await job()

        task = asyncio.create_task(run(), name=getattr(job, "__qualname__", "job"))
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    def run_once(self, job: Job) -> None:
        """Add a job that may end. If it fails, the block still fails with it."""
        self._finite.add(self.start(job))

    def stop(self, task: asyncio.Task[None]) -> asyncio.Task[None]:
        """Cancel one job, and leave the others running. Returns the task, for a caller that must wait."""
        if task not in self._told_to_stop and task.cancel():
            self._told_to_stop.add(task)
        return task

    async def __aenter__(self) -> Self:
        self._block = _current_task()
        self._earlier_cancellations = self._block.cancelling()
        for job in self._first_jobs:
            self.start(job)
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._is_leaving = True
        cancellation = await self._stop_all()
        if isinstance(error, asyncio.CancelledError):
            cancellation = error
        if self._has_interrupted_block:
            self._block.uncancel()
        if cancellation and self._block.cancelling() > self._earlier_cancellations:
            raise cancellation
        if self._failure and (self._has_interrupted_block or error is None):
            context = self._failure.__context__
            try:
                raise self._failure
            finally:
                self._failure.__context__ = context  # `raise` has put our interruption there.

    async def _stop_all(self) -> asyncio.CancelledError | None:
        """Stop every job. Return the cancellation that came meanwhile, if one did."""
        cancellation = None
        while self._running:
            try:
                await asyncio.wait([self.stop(task) for task in self._running])
            except asyncio.CancelledError as error:
                cancellation = error
        return cancellation

    def _ended(self, task: asyncio.Task[None]) -> None:
        failure = None if task.cancelled() else task.exception()
        has_finished = task in self._finite and not task.cancelled()
        if failure is None and not has_finished and task not in self._told_to_stop:
            failure = RuntimeError(f"the background task {task.get_name()} stopped")
        self._running.discard(task)
        self._told_to_stop.discard(task)
        self._finite.discard(task)
        if failure and not self._failure:
            self._failure = failure
            if not self._is_leaving:
                self._has_interrupted_block = self._block.cancel()


@contextmanager
def keeping_cancellation() -> Iterator[None]:
    """If the task is cancelled during the block, the block ends in CancelledError.

    Code that we retry could otherwise lose it: a `finally` can raise another error in its place,
    and a library can swallow it, as `asyncio.wait_for` does in Python 3.11.
    """
    task = _current_task()
    earlier = task.cancelling()
    try:
        yield
    except Exception as error:
        if task.cancelling() > earlier:
            raise asyncio.CancelledError from error
        raise
    if task.cancelling() > earlier:
        raise asyncio.CancelledError


async def forever() -> None:
    """Wait until cancelled."""
    await asyncio.Event().wait()


def _current_task() -> asyncio.Task[Any]:
    task = asyncio.current_task()
    assert task is not None
    return task
