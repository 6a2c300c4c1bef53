"""Wait on a condition, never on a sleep. The timeouts are only there to end a test that has failed."""

import asyncio
import random
import socket
import time
from contextlib import suppress

PATIENCE = 30


def until(condition, what="the condition", timeout=PATIENCE):
    """Return the condition's first true value. `what` may be a function, for the failure's message."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
        time.sleep(0.02)
    return value


async def eventually(condition, what="the condition", timeout=PATIENCE):
    return await asyncio.to_thread(until, condition, what, timeout)


def at_least(least):
    """Return a predicate for a number that is there, and is no less than `least`."""
    return lambda value: value is not None and value >= least


def containing(text):
    """Return a predicate for a value that is there, and has `text` in it."""
    return lambda value: value is not None and text in value


def free_port():
    """A port below the ephemeral range, so that no outgoing connection takes it in the meantime."""
    while True:
        with socket.socket() as probe:
            port = random.SystemRandom().randrange(12000, 32000)
            with suppress(OSError):
                probe.bind(("127.0.0.1", port))
                return port
