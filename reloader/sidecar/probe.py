"""Compare what the server beside us really serves with what we published."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from reloader.backoff import Backoff
from reloader.errors import Fault, Reason, ReloaderError
from reloader.pki.hosts import is_dns_name
from reloader.pki.info import describe, dns_names
from reloader.runtime.loop import SyncLoop
from reloader.runtime.settings import Address
from reloader.tls.probe import served_chain
from reloader.trust.chain import Chain

log = logging.getLogger(__name__)

INTERVAL = timedelta(seconds=30)
#: Go's certwatcher may take 10 s to poll, so a difference is not logged before this.
GRACE = timedelta(seconds=15)


@dataclass(frozen=True)
class ProbeResult:
    reason: Reason
    message: str
    chain: Chain | None = None
    remedy: str = ""

    @property
    def fault(self) -> Fault:
        return Fault(self.reason, self.message, self.remedy)


async def look(address: Address, published: Sequence[Chain]) -> ProbeResult:
    """Shake hands once. With several names, the server may serve any of their pairs."""
    # A server may choose its certificate by the name asked for. `ssl` refuses to send an invalid one.
    names = [name for each in published for name in dns_names(each.leaf) if is_dns_name(name)]
    try:
        sent = await asyncio.to_thread(served_chain, address.host or "127.0.0.1", address.port, *names[:1])
        chain = next((each for each in published if each.certificates == sent), None) or Chain(sent)
    except ReloaderError as error:
        return ProbeResult(error.reason, error.cause, remedy=error.remedy)
    message = f"{address} serves {chain.info}"
    if chain.leaf in [each.leaf for each in published]:
        return ProbeResult(Reason.UP_TO_DATE, message, chain)
    return ProbeResult(
        Reason.SERVES_OTHER,
        f"{message}, not {' or '.join(str(each.info) for each in published)}",
        chain,
        "have it follow the directory with CertWatcher or a RELOADER_NOTIFY_* setting",
    )


class Probe(Collector):
    def __init__(
        self,
        address: Address,
        sync_period: timedelta,
        published: Callable[[], Sequence[Chain]],
        on_change: Callable[[], object],
    ) -> None:
        """`on_change` is called when the server may be serving another chain than before."""
        interval = min(INTERVAL, sync_period)
        self.loop = SyncLoop(self._probe, interval)
        self._address = address
        self._published = published
        self._on_change = on_change
        self._backoff = Backoff(interval)
        self._latest = ProbeResult(Reason.WAITING, "nothing is published yet")
        self._wrong_since: datetime | None = None
        self._warned = False

    def wake(self) -> None:
        self._backoff.reset()
        self.loop.wake()

    def served_instead_of(self, chain: Chain) -> Chain | None:
        """What the server presents in place of this published chain, if that is something else."""
        served = self._latest.chain
        differs = served and served.certificates != chain.certificates
        return served if served and differs and served.stands_for(chain, self._published()) else None

    def status(self) -> dict[str, object]:
        certificate = describe(self._latest.chain.info) if self._latest.chain else None
        return {"reason": self._latest.reason, "message": str(self._latest.fault), "certificate": certificate}

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """A server that is not up is no fault, so it has no sample."""
        reason, chain = self._latest.reason, self._latest.chain
        yield GaugeMetricFamily(
            "reloader_served_matches",
            "1 if the server serves the published leaf.",
            None if reason in (Reason.WAITING, Reason.NOT_LISTENING) else int(reason is Reason.UP_TO_DATE),
        )
        yield GaugeMetricFamily(
            "reloader_served_expiration_timestamp_seconds",
            "When the served leaf expires.",
            chain.info.not_after.timestamp() if chain else None,
        )

    async def _probe(self, now: datetime) -> datetime | None:
        if not (published := self._published()):
            return None
        before = self._latest.chain
        seen = self._latest = await look(self._address, published)
        if seen.chain is not before:
            self._on_change()
        if seen.reason in (Reason.UP_TO_DATE, Reason.NOT_LISTENING):
            if self._warned and seen.chain:
                log.info("%s, as published", seen.message)
            self._wrong_since, self._warned = None, False
        else:
            self._wrong_since = self._wrong_since or now
            if not self._warned and now - self._wrong_since >= GRACE:
                log.warning("%s", seen.fault, extra={"reason": seen.reason})
                self._warned = True
        return None if seen.reason is Reason.UP_TO_DATE else now + timedelta(seconds=self._backoff.next())
