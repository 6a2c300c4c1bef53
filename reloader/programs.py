"""Run a child process, and end it if its caller is cancelled or its time is up."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from subprocess import DEVNULL, PIPE, Popen
from typing import IO, Any, cast

from reloader.system import IS_POSIX


class ExitStatusError(ChildProcessError):
    """A program ran to its end, and reported a failure."""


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
        _kill_with_children(child)
        await _exit_status(child)
        if isinstance(error, TimeoutError):
            raise ChildProcessError(f"it did not finish in {timeout:g} s") from None
        raise


def start_program(arguments: Sequence[str], environment: Mapping[str, str], **options: Any) -> Popen[bytes]:
    """Start a program with Popen. asyncio's way needs a child watcher, which uvloop's policy lacks."""
    try:
        return Popen(arguments, env={**os.environ, **environment}, stdout=PIPE, **options)
    except OSError as error:
        raise ChildProcessError(f"it cannot be started ({error.strerror})") from error


async def output_of(child: Popen[bytes]) -> bytes:
    """Wait for the child to end, and return its output. Raises ExitStatusError."""
    output = await _read_to_end(cast(IO[bytes], child.stdout))
    if status := await _exit_status(child):
        raise ExitStatusError(f"it exited with status {status}")
    return output


async def _read_to_end(file: IO[bytes]) -> bytes:
    if not IS_POSIX:  # No event loop can wait for an ordinary pipe on Windows.
        return await asyncio.to_thread(file.read)
    reader = asyncio.StreamReader()
    protocol = partial(asyncio.StreamReaderProtocol, reader)
    pipe, _ = await asyncio.get_running_loop().connect_read_pipe(protocol, file)
    with closing(pipe):
        return await reader.read()


def _kill_with_children(child: Popen[bytes]) -> None:
    if IS_POSIX:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
    else:
        child.kill()


async def _exit_status(child: Popen[bytes]) -> int:
    """Polling is cheap here: the child has been killed or has closed its output, so it is about to end."""
    while (status := child.poll()) is None:
        await asyncio.sleep(0.005)
    return status
