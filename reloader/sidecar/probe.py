"""Compare what the server beside us really serves with what we published."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from reloader.backoff import Backoff
from reloader.errors import Fault, Reason, ReloaderError
from reloader.pki.certificate import Certificate, parse_chain
from reloader.pki.hosts import is_dns_name
from reloader.pki.info import describe
from reloader.runtime.loop import SyncLoop
from reloader.runtime.settings import Address
from reloader.tls.handshake import TIMEOUT_SECONDS, Handshake, connect, shake_hands
from reloader.trust.chain import Chain

log = logging.getLogger(__name__)

INTERVAL = timedelta(seconds=30)
#: Go's certwatcher may take 10 s to poll, so a difference is not logged before this.
GRACE = timedelta(seconds=15)


class Sighting(NamedTuple):
    """What one handshake showed. It has a chain, a fault, or both."""

    chain: Chain | None = None
    fault: Fault | None = None

    @property
    def reason(self) -> Reason:
        return self.fault.reason if self.fault else Reason.UP_TO_DATE


async def look(address: Address, published: Sequence[Chain], *, is_guess: bool) -> Sighting:
    """Shake hands once. With several names, the server may serve any of their pairs.

    If the address is a guess, only a server with a leaf for one of our hosts is ours.
    """
    seen = await _compare(address, published)
    hosts = [name for chain in published for name in chain.info.names]
    is_ours = seen.chain and any(host in seen.chain.info.names or seen.chain.covers(host) for host in hosts)
    if is_guess and seen.fault and not is_ours:
        cause = f"nothing on {address} serves a leaf for our hosts"
        remedy = "if the server listens elsewhere, set RELOADER_PROBE_ADDRESS"
        return Sighting(fault=Fault(Reason.NOT_LISTENING, cause, remedy))
    return seen


async def _compare(address: Address, published: Sequence[Chain]) -> Sighting:
    # A server may choose its certificate by the name asked for. `ssl` refuses to send an invalid one.
    names = [name for chain in published for name in chain.leaf.dns_names if is_dns_name(name)]
    try:
        sent = await _served_chain(address.host or "127.0.0.1", address.port, next(iter(names), None))
        served = next((chain for chain in published if chain.certificates == sent), None) or Chain(sent)
    except ReloaderError as error:
        return Sighting(fault=error.fault)
    if any(chain.leaf == served.leaf for chain in published):
        return Sighting(served)
    cause = f"{address} serves {served.info}, not {' or '.join(str(chain.info) for chain in published)}"
    remedy = "have it follow the directory with CertWatcher or a RELOADER_NOTIFY_* setting"
    return Sighting(served, Fault(Reason.SERVES_OTHER, cause, remedy))


async def _served_chain(host: str, port: int, server_name: str | None) -> tuple[Certificate, ...]:
    stream = None
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS), connect(host, port) as stream:
            handshake = await shake_hands(stream, server_name, offers_http2=True)
    except OSError as error:
        handshake = Handshake((), error.strerror or str(error) or "timed out")
    if stream is None:
        cause = f"nothing answers on {host}:{port} ({handshake.failure})"
        remedy = "start the server, or correct RELOADER_PROBE_ADDRESS"
        raise ReloaderError(Reason.NOT_LISTENING, cause, remedy)
    if not handshake.chain:  # A server that wants a client certificate refuses us, but shows its own first.
        cause = f"the handshake with {host}:{port} failed ({handshake.failure or 'no certificate'})"
        raise ReloaderError(Reason.HANDSHAKE_FAILED, cause, "check that this port serves TLS")
    return parse_chain(handshake.chain)


class Probe(Collector):
    def __init__(
        self,
        address: Address,
        sync_period: timedelta,
        published: Callable[[], Sequence[Chain]],
        on_change: Callable[[], object],
        *,
        is_guess: bool = False,
    ) -> None:
        """`on_change` is called when the server may be serving another chain than before."""
        interval = min(INTERVAL, sync_period)
        self.loop = SyncLoop(self._probe, interval)
        self._address, self._is_guess = address, is_guess
        self._published = published
        self._on_change = on_change
        self._backoff = Backoff(interval)
        self._latest = Sighting(fault=Fault(Reason.WAITING, "nothing is published yet"))
        self._latest_began_at = -math.inf
        self._wrong_since: datetime | None = None
        self._warned = False

    def wake(self) -> None:
        self._backoff.reset()
        self.loop.wake()

    def recheck(self) -> None:
        """Look again now if the server was on another leaf, since it may have caught up."""
        if self._latest.reason is Reason.SERVES_OTHER:
            self.loop.wake()

    def has_looked_since(self, moment: float) -> bool:
        """Return whether a handshake has begun and ended since `moment`, on the monotonic clock."""
        return self._latest_began_at >= moment

    def served_as(self, published: Chain) -> Chain:
        """Return the chain that is served for `published`, which is that one unless we saw another."""
        served = self._latest.chain
        if served is None or served.certificates == published.certificates:
            return published
        return served if served.stands_for(published, self._published()) else published

    def status(self) -> dict[str, object]:
        info = self._latest.chain.info if self._latest.chain else None
        return {
            "reason": self._latest.reason,
            "message": str(self._latest.fault or f"{self._address} serves {info}"),
            "certificate": describe(info) if info else None,
        }

    def collect(self) -> Iterator[GaugeMetricFamily]:
        reason, chain = self._latest.reason, self._latest.chain
        # A server that is not up is no fault, so it has no sample.
        is_up = reason not in (Reason.WAITING, Reason.NOT_LISTENING)
        yield GaugeMetricFamily(
            "reloader_served_matches",
            "1 if the server serves the published leaf.",
            int(reason is Reason.UP_TO_DATE) if is_up else None,
        )
        yield GaugeMetricFamily(
            "reloader_served_expiration_timestamp_seconds",
            "When the served leaf expires.",
            chain.leaf.not_after.timestamp() if chain else None,
        )

    async def _probe(self, now: datetime) -> datetime | None:
        if not (published := self._published()):
            return None
        before, began_at = self._latest.chain, time.monotonic()
        seen = await look(self._address, published, is_guess=self._is_guess)
        self._latest, self._latest_began_at = seen, began_at
        if seen.chain is not before:  # Any chain but a published one is a new object each time.
            self._on_change()
        self._log(seen, now)
        return now + timedelta(seconds=self._backoff.next()) if seen.fault else None

    def _log(self, seen: Sighting, now: datetime) -> None:
        if seen.reason in (Reason.UP_TO_DATE, Reason.NOT_LISTENING):
            if self._warned and seen.chain:
                log.info("%s serves %s, as published", self._address, seen.chain.info)
            self._wrong_since, self._warned = None, False
            return
        self._wrong_since = self._wrong_since or now
        if not self._warned and now - self._wrong_since >= GRACE:
            log.warning("%s", seen.fault, extra={"reason": seen.reason})
            self._warned = True
