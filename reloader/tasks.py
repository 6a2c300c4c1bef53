"""Tasks and child processes that cannot die, or linger, unnoticed."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from subprocess import DEVNULL, PIPE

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
    starting = asyncio.create_task(
        asyncio.create_subprocess_exec(
            *arguments,
            env={**os.environ, **environment},
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=DEVNULL,
            start_new_session=True,
        )
    )
    try:
        # Cancelled in the middle of a start, asyncio would kill the program and leave its children.
        child = await asyncio.shield(starting)
    except OSError as error:
        raise ChildProcessError(f"it cannot be started ({error.strerror})") from error
    except asyncio.CancelledError:
        with suppress(OSError):
            await _kill_with_children(await starting)
        raise
    try:
        async with asyncio.timeout(timeout):
            output, _ = await child.communicate()
    except BaseException as error:
        await _kill_with_children(child)
        if isinstance(error, TimeoutError):
            raise ChildProcessError(f"it did not finish in {timeout:g} s") from None
        raise
    if child.returncode:
        raise ExitStatusError(f"it exited with status {child.returncode}")
    return output


async def _kill_with_children(child: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    await child.wait()
