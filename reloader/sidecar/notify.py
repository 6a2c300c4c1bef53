"""Tell a server that cannot watch files that its pair has changed."""

import asyncio
import hashlib
import logging
import os
import signal
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import aiofiles
import aiofiles.os
import aiohttp
from yarl import URL

from reloader.backoff import Backoff
from reloader.errors import Fault, Reason
from reloader.kube.connector import Connector
from reloader.pki.info import rfc3339
from reloader.programs import ExitStatusError, run_program
from reloader.runtime.loop import SyncLoop
from reloader.sidecar.controller import Controller
from reloader.sidecar.metrics import Metrics
from reloader.sidecar.settings import Settings
from reloader.tls.client import ClientContext

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10.0
#: How long after the first pair a server that has never answered is taken to be still starting.
START_SECONDS = 120.0
#: A server may write its pid file before it handles the signal, which would then kill it.
PID_FILE_AGE_SECONDS = 1.0

#: Delivers the news of one pair. Raises OSError.
Send = Callable[[Mapping[str, str]], Awaitable[None]]


class ServerAbsentError(OSError):
    """A failure that is to be expected of a server that has yet to start."""


def notifiers(settings: Settings, controllers: Sequence[Controller], metrics: Metrics) -> list["Notifier"]:
    ways: dict[str, Send] = {}
    if settings.notify_url:
        ways["url"] = partial(_post, settings.notify_url)
    if settings.notify_command:
        ways["command"] = partial(_run, settings.notify_command)
    if settings.notify_pid_file and settings.notify_signal:
        ways["pid_file"] = partial(_signal, settings.notify_pid_file, settings.notify_signal)
    return [Notifier(way, send, controllers, settings.sync_period, metrics) for way, send in ways.items()]


class Notifier:
    """Notifies the server in one way, until it has heard. It has its own loop, so it delays no publish.

    What was last delivered is noted in the directory, so that a restart neither loses nor repeats news.

    A server starts after its sidecar, so at first its absence is no fault. It is still told once it is there,
    since it may have read an earlier pair.
    """

    def __init__(
        self, way: str, send: Send, controllers: Sequence[Controller], period: timedelta, metrics: Metrics
    ) -> None:
        self.loop = SyncLoop(self.deliver, period)
        self.way = way
        #: Why the server has not heard the latest news, if it has not. At a start, that may be no failure.
        self.fault: Fault | None = None
        self._send = send
        self._controllers = controllers
        self._backoff = Backoff(period)
        self._results = {
            ok: metrics.notifications.labels("success" if ok else "error") for ok in (True, False)
        }
        self._delivered: dict[str, bytes] = {}
        self._first_pair_at: float | None = None
        self._has_answered = False

    async def deliver(self, now: datetime) -> datetime | None:
        failure = absence = None
        for controller in self._controllers:
            try:
                await self._deliver(controller)
            except OSError as error:
                if isinstance(error, ServerAbsentError) and self._may_be_starting():
                    absence = Fault(Reason.WAITING, f"waiting for the server to start: {error}")
                else:
                    self._results[False].inc()
                    cause = f"RELOADER_NOTIFY_{self.way.upper()} failed: {error}"
                    failure = Fault(Reason.NOTIFY_FAILED, cause, "check it, and the server")
        if failure and failure != self.fault:
            log.warning("%s", failure, extra={"reason": failure.reason})
        elif absence and not self.fault:
            log.info("%s", absence)
        self.fault = failure or absence
        if self.fault:
            return now + timedelta(seconds=self._backoff.next())
        self._backoff.reset()
        return None

    def _may_be_starting(self) -> bool:
        since = self._first_pair_at
        return not self._has_answered and since is not None and time.monotonic() - since < START_SECONDS

    async def _deliver(self, controller: Controller) -> None:
        name, pair, folder = controller.name, controller.store.pair, controller.directory.path
        if pair is None or not controller.is_ready():
            return
        self._first_pair_at = self._first_pair_at or time.monotonic()
        signatures = b"".join(certificate.signature for certificate in (*pair.chain, *pair.ca))
        digest = hashlib.sha256(signatures).hexdigest().encode()
        note = folder / f"..notified_{self.way}"
        if name not in self._delivered:
            self._delivered[name] = b""
            with suppress(OSError):
                self._delivered[name] = await _read(note)
        if self._delivered[name] == digest:
            return
        # The server may read this pair even if we fail to tell it, so forget the earlier delivery first.
        self._delivered[name] = b""
        with suppress(OSError):
            await aiofiles.os.remove(note)
        info = pair.info
        await self._send(
            {
                "name": name,
                "dir": str(folder),
                "fingerprint": info.fingerprint,
                "not_after": rfc3339(info.not_after),
            }
        )
        self._delivered[name], self._has_answered = digest, True
        with suppress(OSError):  # Without the note, a restart merely notifies again.
            async with aiofiles.open(note, "wb") as file:
                await file.write(digest)
        self._results[True].inc()
        log.info("notified the server of %s by %s", info, self.way.replace("_", " "))


async def _post(url: URL, news: Mapping[str, str]) -> None:
    tls = ClientContext(()) if url.scheme == "https" else True
    timeout = aiohttp.ClientTimeout(TIMEOUT_SECONDS)
    try:
        async with (
            aiohttp.ClientSession(connector=Connector(), timeout=timeout) as session,
            session.post(url, json=dict(news), ssl=tls, allow_redirects=False) as reply,
        ):
            status = reply.status
    except (aiohttp.ClientError, TimeoutError) as error:  # Their texts hold the URL, which may hold a token.
        unheard = isinstance(error, aiohttp.ClientConnectorError) and not isinstance(
            error, aiohttp.ClientSSLError
        )
        kind = ServerAbsentError if unheard else OSError
        raise kind(f"no answer from {url.host}:{url.port} ({type(error).__name__})") from None
    if not 200 <= status < 300:
        raise OSError(f"{url.host}:{url.port} answered {status}")


async def _run(command: Sequence[str], news: Mapping[str, str]) -> None:
    variables = {f"CERT_{name.upper()}": value for name, value in news.items()}
    try:
        await run_program(command, variables, TIMEOUT_SECONDS)
    except ExitStatusError as error:  # This is how `nginx -s reload` and curl report a missing server.
        raise ServerAbsentError(f"the command ran, and {error}") from error


async def _signal(pid_file: Path, number: signal.Signals, _news: Mapping[str, str]) -> None:
    pid = await _read_pid(pid_file)
    # A file from before a restart of the pod may name us, or a thread of ours, which `kill` also takes.
    if pid == os.getpid() or await aiofiles.os.path.exists(f"/proc/self/task/{pid}"):
        raise ServerAbsentError(f"{pid_file} is stale, since process {pid} is the sidecar")
    try:
        os.kill(pid, number)
    except OSError as error:
        kind = ServerAbsentError if isinstance(error, ProcessLookupError) else OSError
        raise kind(
            f"cannot signal process {pid} ({error.strerror}), "
            "which takes shareProcessNamespace: true and the server's user"
        ) from error


async def _read_pid(pid_file: Path) -> int:
    """Return the process id, once the file is old enough for its writer to be signalled."""
    try:
        text = (await _read(pid_file)).strip()
        age = time.time() - await aiofiles.os.path.getmtime(pid_file)
    except FileNotFoundError:
        raise ServerAbsentError(f"{pid_file} does not exist") from None
    except OSError as error:
        raise OSError(f"cannot read {pid_file} ({error.strerror})") from error
    if not text:
        raise ServerAbsentError(f"{pid_file} is empty")
    # To `kill`, zero and negative numbers are whole groups of processes.
    if not text.isdigit() or not 0 < int(text) < 2**31:
        raise OSError(f"{pid_file} does not hold the server's process id")
    await asyncio.sleep(PID_FILE_AGE_SECONDS - max(age, 0))
    return int(text)


async def _read(path: Path) -> bytes:
    async with aiofiles.open(path, "rb") as file:
        return await file.read(128)
