"""Run a job on an event loop of its own, so that it and the host can neither stall nor cancel each other."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from reloader.backoff import CAP, Backoff
from reloader.tasks import Job, keeping_cancellation
from reloader.tls.forks import at_fork

NAME = "reloader"
#: The host waits no longer than this for our thread, which a slow callback of its own may hold.
PATIENCE_SECONDS = 5.0

_T = TypeVar("_T")


class JobThread:
    """Runs an endless job until `stop`, and again after a crash or in a forked child.

    `on_crash` gets what the job raised, and returns whether to run it again.
    """

    def __init__(self, job: Job, on_crash: Callable[[BaseException], bool]) -> None:
        self._job, self._on_crash = job, on_crash
        self._run: _Run | None = None
        self._forking = threading.local()
        at_fork(
            before=self._before_fork,
            after_in_parent=self._after_fork_in_parent,
            after_in_child=self._after_fork_in_child,
        )

    @property
    def is_running(self) -> bool:
        run = self._run
        return run is not None and run.thread.is_alive()

    def start(self) -> None:
        if not self.is_running:
            self._begin_run()

    def stop(self) -> threading.Thread | None:
        """Cancel the job, and return the thread to wait for, unless that is the caller's."""
        run, self._run = self._run, None
        if run is None:
            return None
        run.stop()
        return None if run.thread is threading.current_thread() else run.thread

    def _before_fork(self) -> None:
        """Park the thread between callbacks. A lock that it held, as in OpenSSL, would hang the child."""
        run, parked = self._run, threading.Event()
        self._forking.done = done = threading.Event()

        def park(run: _Run) -> None:
            run.helpers.join()
            parked.set()
            done.wait(PATIENCE_SECONDS)

        if run and run.thread is not threading.current_thread() and run.call_soon(partial(park, run)):
            parked.wait(PATIENCE_SECONDS)

    def _after_fork_in_parent(self) -> None:
        if done := getattr(self._forking, "done", None):
            done.set()

    def _after_fork_in_child(self) -> None:
        # The old loop's selector and sockets are the parent's too, so it is dropped and never closed.
        if self._run:
            self._begin_run()

    def _begin_run(self) -> None:
        run = self._run = _Run(self._job, self._on_crash)
        run.thread.start()  # This comes second, so that a `stop` on another thread cannot miss it.


class _Run:
    """One thread and its event loop, which serve from one start to the next stop or fork."""

    def __init__(self, job: Job, on_crash: Callable[[BaseException], bool]) -> None:
        self._job, self._on_crash = job, on_crash
        self._is_stopping = False
        # The host's kind of loop will not do: after a name lookup in uvloop, a forked child crashes at exit.
        self._loop = asyncio.SelectorEventLoop()
        self.helpers = _ThreadPerCall()
        self._loop.set_default_executor(self.helpers)
        # The context is blank, since the caller's variables may belong to one request.
        self._task = self._loop.create_task(self._supervise(), context=Context())
        self.thread = threading.Thread(target=self._main, name=NAME, daemon=True)

    def call_soon(self, callback: Callable[[], object]) -> bool:
        """Schedule a callback from any thread. Return False if the loop has ended."""
        try:
            self._loop.call_soon_threadsafe(callback)
        except RuntimeError:
            return False
        return True

    def stop(self) -> None:
        self._is_stopping = True
        self.call_soon(self._task.cancel)

    def _main(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner, suppress(asyncio.CancelledError):
            runner.get_loop().run_until_complete(self._task)
        self.helpers.join()

    async def _supervise(self) -> None:
        backoff = Backoff(timedelta(seconds=CAP))
        while True:
            began = self._loop.time()
            try:
                with keeping_cancellation():
                    await self._job()
            except (Exception, asyncio.CancelledError) as error:
                if self._is_stopping or not self._on_crash(error):
                    return
            if self._loop.time() - began > CAP:
                backoff.reset()
            await asyncio.sleep(backoff.next())


class _ThreadPerCall(ThreadPoolExecutor):
    """Runs each key generation and name lookup on a daemon thread of its own.

    A pool would refuse work once the host's main thread has returned, and would hold up the host's exit.
    """

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[threading.Thread] = []

    def join(self) -> None:
        for each in self._calls:
            each.join(PATIENCE_SECONDS)

    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        future: Future[_T] = Future()

        def call() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(fn(*args, **kwargs))
                except Exception as error:
                    future.set_exception(error)

        thread = threading.Thread(target=call, name=NAME, daemon=True)
        thread.start()
        self._calls = [*filter(threading.Thread.is_alive, self._calls), thread]
        return future
