"""Have an object act when its process forks, for as long as the object lives."""

import os
import weakref
from collections.abc import Callable

from reloader.system import IS_POSIX


def at_fork(**methods: Callable[[], None]) -> None:
    """Register bound methods with `os.register_at_fork`, which would otherwise keep their object alive."""
    if IS_POSIX:
        os.register_at_fork(**{when: _weakly(method) for when, method in methods.items()})


def _weakly(method: Callable[[], None]) -> Callable[[], object]:
    reference = weakref.WeakMethod(method)
    return lambda: (alive := reference()) and alive()
