"""Compare what the server beside us really serves with what we published. It only reports."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from reloader.backoff import Backoff
from reloader.errors import Reason, ReloaderError
from reloader.kube.resources import is_object_name
from reloader.pki.info import CertInfo, describe, dns_names
from reloader.pki.pair import Pair
from reloader.runtime.loop import SyncLoop
from reloader.runtime.settings import Address
from reloader.tls.probe import served_leaf

log = logging.getLogger(__name__)

INTERVAL = timedelta(seconds=30)
#: Go's certwatcher may take 10 s to poll, so a difference is not logged before this.
GRACE = timedelta(seconds=15)


@dataclass(frozen=True)
class Sighting:
    reason: Reason
    message: str
    leaf: x509.Certificate | None = None


async def look(address: Address, published: Sequence[Pair]) -> Sighting:
    """Shake hands once. With several names, the server may serve any of their pairs."""
    # A server may choose its certificate by the name asked for.
    names = [name for pair in published for name in dns_names(pair.leaf) if is_object_name(name)]
    try:
        leaf = await asyncio.to_thread(served_leaf, address.host or "127.0.0.1", address.port, *names[:1])
    except ReloaderError as error:
        return Sighting(error.reason, str(error))
    message = f"{address} serves {CertInfo.of(leaf)}"
    if leaf in [pair.leaf for pair in published]:
        return Sighting(Reason.UP_TO_DATE, message, leaf)
    return Sighting(
        Reason.SERVES_OTHER,
        f"{message}, not {' or '.join(str(pair.info) for pair in published)}; "
        "have it follow the directory with CertWatcher or a RELOADER_NOTIFY_* setting",
        leaf,
    )


class Probe(Collector):
    def __init__(
        self, address: Address, sync_period: timedelta, published: Callable[[], Sequence[Pair]]
    ) -> None:
        interval = min(INTERVAL, sync_period)
        self.loop = SyncLoop(self._probe, interval)
        self._address = address
        self._published = published
        self._backoff = Backoff(interval)
        self._latest = Sighting(Reason.WAITING, "nothing is published yet")
        self._wrong_since: datetime | None = None
        self._warned = False

    def wake(self) -> None:
        self._backoff.reset()
        self.loop.wake()

    def status(self) -> dict[str, object]:
        leaf = self._latest.leaf
        certificate = describe(CertInfo.of(leaf)) if leaf else None
        return {"reason": self._latest.reason, "message": self._latest.message, "certificate": certificate}

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """A server that is not up is no fault, so it has no sample."""
        reason, leaf = self._latest.reason, self._latest.leaf
        yield GaugeMetricFamily(
            "reloader_served_matches",
            "1 if the server serves the published leaf.",
            None if reason in (Reason.WAITING, Reason.NOT_LISTENING) else int(reason is Reason.UP_TO_DATE),
        )
        yield GaugeMetricFamily(
            "reloader_served_expiration_timestamp_seconds",
            "When the served leaf expires.",
            leaf.not_valid_after_utc.timestamp() if leaf else None,
        )

    async def _probe(self, now: datetime) -> datetime | None:
        if not (published := self._published()):
            return None
        seen = self._latest = await look(self._address, published)
        if seen.reason in (Reason.UP_TO_DATE, Reason.NOT_LISTENING):
            if self._warned and seen.leaf:
                log.info("%s, as published", seen.message)
            self._wrong_since, self._warned = None, False
        else:
            self._wrong_since = self._wrong_since or now
            if not self._warned and now - self._wrong_since >= GRACE:
                log.warning("%s", seen.message, extra={"reason": seen.reason})
                self._warned = True
        return None if seen.reason is Reason.UP_TO_DATE else now + timedelta(seconds=self._backoff.next())
