"""Run a role as a process: signals, open files, and the exit status."""

import asyncio
import logging
import os
import signal
import threading
from asyncio.sslproto import SSLProtocol
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from prometheus_client import disable_created_metrics

from reloader.errors import ConfigError, ReloaderError
from reloader.kube.credentials import in_pod
from reloader.runtime import signals
from reloader.system import IS_POSIX
from reloader.text import one_line

log = logging.getLogger(__name__)

# A thread stuck in a name lookup or on a disk cannot be cancelled. Every write survives a kill, so the
# process need not wait for it.
SHUTDOWN_SECONDS = 0.7
#: The kubelet mounts this file.
TERMINATION_LOG = Path("/dev/termination-log")
_LONGEST_TERMINATION_MESSAGE = 2048
_TLS_BUFFER_BYTES = 17 * 1024  # One TLS record fits.


class StoppedBeforeStart(asyncio.CancelledError):
    """The cancellation of a daemon that has never worked, as when its startupProbe fails. It exits 1."""

    def __init__(self, error: ReloaderError) -> None:
        self.error = error


def run_process(role: Callable[[], Awaitable[int | None]], *, daemon: bool) -> int:
    """Run the role, and return the exit status: 0 when done, 1 on failure, 2 for bad configuration.

    Being told to stop is how a daemon ends, so that is 0 too. Any other role has then not done its job,
    and gives 128 + the signal, as a shell would.
    """

    def stopped_by(number: int) -> int:
        return 0 if daemon else 128 + number

    signals.release(lambda number: os._exit(stopped_by(number)))
    disable_created_metrics()  # type: ignore[no-untyped-call]
    # asyncio gives every TLS connection a buffer of 256 KiB, idle or not, and has no setting for that.
    SSLProtocol.max_size = _TLS_BUFFER_BYTES
    return asyncio.run(_supervise(role, stopped_by, daemon))


def allow_open_files(wanted: int) -> int:
    """Raise the soft limit if it is lower. Return how many of `wanted` the hard limit allows."""
    if not IS_POSIX:  # Windows has no such limit.
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if 0 <= soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return allowed


async def sigterm() -> None:
    """Wait for SIGTERM. From now on only SIGINT cancels the role, which must return after SIGTERM."""
    received = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, received.set)
    await received.wait()


async def _supervise(
    role: Callable[[], Awaitable[int | None]], stopped_by: Callable[[int], int], daemon: bool
) -> int:
    task = asyncio.ensure_future(role())
    stopped: int | None = None

    def stop(number: int) -> None:
        nonlocal stopped
        stopped = stopped_by(number)
        _exit_soon(stopped)
        task.cancel()

    if IS_POSIX:  # On Windows the handler that `run_process` has set stays, and exits at once.
        for number in signals.STOP:
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
    try:
        status = await task or 0
    except (ReloaderError, StoppedBeforeStart) as failure:
        error = failure if isinstance(failure, ReloaderError) else failure.error
        log.error("%s", error, extra={"reason": error.reason})
        if daemon:
            _write_termination_log(str(error))
        status = 2 if isinstance(error, ConfigError) else 1
    except (Exception, asyncio.CancelledError):
        if stopped is not None:
            return stopped
        log.exception("stopping on an internal error; please report it")
        status = 1
    _exit_soon(status)
    return status


def _write_termination_log(cause: str) -> None:
    """Leave the message that `kubectl describe pod` shows for a container that has ended."""
    if in_pod():
        with suppress(OSError), TERMINATION_LOG.open("r+", encoding="utf-8") as file:
            file.write(one_line(cause, _LONGEST_TERMINATION_MESSAGE))


def _exit_soon(status: int) -> None:
    timer = threading.Timer(SHUTDOWN_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()
