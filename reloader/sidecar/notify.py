"""Tell a server that cannot watch files that its pair has changed."""

import hashlib
import logging
import os
import signal
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import aiofiles
import aiohttp
from yarl import URL

from reloader.backoff import Backoff
from reloader.errors import Reason
from reloader.pki.info import rfc3339
from reloader.runtime.loop import SyncLoop
from reloader.sidecar.metrics import Metrics
from reloader.sidecar.publisher import Publisher
from reloader.sidecar.settings import Settings
from reloader.tasks import run_program

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10.0

#: Delivers the news of one pair. Raises OSError.
Send = Callable[[Mapping[str, str]], Awaitable[None]]


def notifiers(settings: Settings, publishers: Sequence[Publisher], metrics: Metrics) -> list["Notifier"]:
    ways: dict[str, Send] = {}
    if settings.notify_url:
        ways["url"] = partial(_post, settings.notify_url)
    if settings.notify_command:
        ways["command"] = partial(_run, settings.notify_command)
    if settings.notify_pid_file:
        ways["pid_file"] = partial(_signal, settings.notify_pid_file, settings.notify_signal)
    return [Notifier(way, send, publishers, settings.sync_period, metrics) for way, send in ways.items()]


class Notifier:
    """It has a loop of its own, so it never delays a publish, and it retries until the server has heard.

    What was last delivered is noted in the directory, so that a restart neither loses nor repeats news.
    """

    def __init__(
        self, way: str, send: Send, publishers: Sequence[Publisher], period: timedelta, metrics: Metrics
    ) -> None:
        self.loop = SyncLoop(self.deliver, period)
        self.way = way
        #: Why the latest delivery failed, if it did.
        self.fault: str | None = None
        self._send = send
        self._publishers = publishers
        self._backoff = Backoff(period)
        self._results = {
            ok: metrics.notifications.labels("success" if ok else "error") for ok in (True, False)
        }
        self._delivered: dict[str, bytes] = {}

    async def deliver(self, now: datetime) -> datetime | None:
        fault = None
        for publisher in self._publishers:
            try:
                await self._deliver(publisher)
            except OSError as error:
                self._results[False].inc()
                fault = f"RELOADER_NOTIFY_{self.way.upper()} failed: {error}; check it, and the server"
        if fault and fault != self.fault:
            log.warning("%s", fault, extra={"reason": Reason.NOTIFY_FAILED})
        self.fault = fault
        if fault:
            return now + timedelta(seconds=self._backoff.next())
        self._backoff.reset()
        return None

    async def _deliver(self, publisher: Publisher) -> None:
        name, pair, folder = publisher.name, publisher.current, publisher.directory.path
        if pair is None or not publisher.is_ready():
            return
        digest = (
            hashlib.sha256(b"".join(each.signature for each in (*pair.chain, *pair.ca))).hexdigest().encode()
        )
        note = folder / f"..notified_{self.way}"
        if name not in self._delivered:
            self._delivered[name] = await _read(note)
        if self._delivered[name] == digest:
            return
        info = pair.info
        await self._send(
            {
                "name": name,
                "dir": str(folder),
                "fingerprint": info.fingerprint,
                "not_after": rfc3339(info.not_after),
            }
        )
        self._delivered[name] = digest
        with suppress(OSError):  # Without the note, a restart merely notifies again.
            async with aiofiles.open(note, "wb") as file:
                await file.write(digest)
        self._results[True].inc()
        log.info("notified the server of %s by %s", info, self.way.replace("_", " "))


async def _post(url: URL, news: Mapping[str, str]) -> None:
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS)) as session,
            session.post(url, json=dict(news), allow_redirects=False) as reply,
        ):
            status = reply.status
    except (aiohttp.ClientError, TimeoutError) as error:  # Their texts hold the URL, which may hold a token.
        raise OSError(f"no answer from {url.host}:{url.port} ({type(error).__name__})") from None
    if not 200 <= status < 300:
        raise OSError(f"{url.host}:{url.port} answered {status}")


async def _run(command: Sequence[str], news: Mapping[str, str]) -> None:
    await run_program(
        command, {f"CERT_{name.upper()}": value for name, value in news.items()}, TIMEOUT_SECONDS
    )


async def _signal(pid_file: Path, number: signal.Signals, _news: Mapping[str, str]) -> None:
    text = (await _read(pid_file)).strip()
    # To `kill`, zero and negative numbers are whole groups of processes.
    if not text.isdigit() or not 0 < int(text) < 2**31 or int(text) == os.getpid():
        raise OSError(f"{pid_file} does not hold the server's process id")
    try:
        os.kill(int(text), number)
    except OSError as error:
        raise OSError(
            f"cannot signal process {int(text)} ({error.strerror}), "
            "which takes shareProcessNamespace: true and the server's user"
        ) from error


async def _read(path: Path) -> bytes:
    try:
        async with aiofiles.open(path, "rb") as file:
            return await file.read(128)
    except OSError:
        return b""
