"""Run a role as a process: signals, and the exit status."""

import asyncio
import logging
import os
import signal
import threading
from collections.abc import Awaitable, Callable

from prometheus_client import disable_created_metrics

from reloader.errors import ConfigError, ReloaderError

log = logging.getLogger(__name__)

# A thread stuck in a name lookup or on a disk cannot be cancelled. Every write survives a kill, so the
# process need not wait for it.
SHUTDOWN_SECONDS = 0.7


def run_process(role: Callable[[], Awaitable[int | None]]) -> int:
    """0 when done or told to stop, 1 on failure, 2 for bad configuration."""
    disable_created_metrics()  # type: ignore[no-untyped-call]
    return asyncio.run(_supervise(role))


async def _supervise(role: Callable[[], Awaitable[int | None]]) -> int:
    task = asyncio.ensure_future(role())
    stopping = False

    def stop() -> None:
        nonlocal stopping
        stopping = True
        _exit_soon(0)
        task.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    try:
        status = await task or 0
    except ReloaderError as error:
        log.error("%s", error, extra={"reason": error.reason})
        status = 2 if isinstance(error, ConfigError) else 1
    except (Exception, asyncio.CancelledError):
        if stopping:
            return 0
        log.exception("stopping on an internal error; please report it")
        status = 1
    _exit_soon(status)
    return status


def _exit_soon(status: int) -> None:
    timer = threading.Timer(SHUTDOWN_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()
