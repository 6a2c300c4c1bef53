"""Tasks and child processes that cannot die, or linger, unnoticed."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

Job = Callable[[], Awaitable[object]]


class ExitStatusError(ChildProcessError):
    """A program ran to its end, and reported a failure."""


@asynccontextmanager
async def background(*jobs: Job) -> AsyncIterator[None]:
    """Run endless jobs beside the block. If one ends, for any cause, the block fails with it."""
    leaving = False

    async def supervise(job: Job) -> None:
        try:
            await job()
        except asyncio.CancelledError:
            if leaving:
                raise
        if not leaving:
            raise RuntimeError(f"the background task {getattr(job, '__qualname__', 'job')} stopped")

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(supervise(job)) for job in jobs]
            try:
                yield
            finally:
                leaving = True
                for task in tasks:
                    task.cancel()
    except BaseExceptionGroup as failures:
        first = failures.exceptions[0]  # The rest only follow from it.
        context = first.__context__
        try:
            raise first
        finally:
            first.__context__ = context  # `raise` has put the group there.


async def forever() -> None:
    """Wait until cancelled."""
    await asyncio.Event().wait()


async def run_program(arguments: Sequence[str], environment: Mapping[str, str], timeout: float) -> bytes:
    """Run a program without a shell, and return its output. Raises ChildProcessError.

    Nothing that it prints is quoted or passed on, since that may be a credential.
    """
    child = start_program(arguments, environment, stdin=DEVNULL, stderr=DEVNULL, start_new_session=True)
    try:
        async with asyncio.timeout(timeout):
            return await output_of(child)
    except ExitStatusError:
        raise
    except BaseException as error:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        await _exit_status(child)
        if isinstance(error, TimeoutError):
            raise ChildProcessError(f"it did not finish in {timeout:g} s") from None
        raise


def start_program(arguments: Sequence[str], environment: Mapping[str, str], **options: Any) -> Popen[bytes]:
    """Not by asyncio, which asks the process's event loop policy for a child watcher. uvloop's has none."""
    try:
        return Popen(arguments, env={**os.environ, **environment}, stdout=PIPE, **options)
    except OSError as error:
        raise ChildProcessError(f"it cannot be started ({error.strerror})") from error


async def output_of(child: Popen[bytes]) -> bytes:
    """Wait for its end. Raises ExitStatusError."""
    reader = asyncio.StreamReader()
    protocol = partial(asyncio.StreamReaderProtocol, reader)
    pipe, _ = await asyncio.get_running_loop().connect_read_pipe(protocol, child.stdout)
    with closing(pipe):
        output = await reader.read()
    if status := await _exit_status(child):
        raise ExitStatusError(f"it exited with status {status}")
    return output


async def _exit_status(child: Popen[bytes]) -> int:
    """Polling is cheap here: the child has been killed or has closed its output, so it is about to end."""
    while (status := child.poll()) is None:
        await asyncio.sleep(0.005)
    return status
