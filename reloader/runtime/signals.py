"""Keep a signal to stop from being lost, or misread, while the command is still being imported.

A container's first process ignores a signal that it has no handler for. And a handler cannot choose the exit
status until the options say whether this is a daemon. So the kernel holds the signal until then.
"""

import signal
from collections.abc import Callable

from reloader.system import IS_POSIX

STOP = (signal.SIGTERM, signal.SIGINT)


def hold() -> None:
    if IS_POSIX:
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP)


def release(handle: Callable[[int], object]) -> None:
    """Install the handler, and unblock the signals. One that was held is handled before this returns."""
    for number in STOP:
        signal.signal(number, lambda number, _frame: handle(number))
    if IS_POSIX:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP)
