"""Keep two replicas with different configs, as in a rollout, from rewriting an object in turns."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from reloader.issuer.config.definitions import Address
from reloader.issuer.rules.snapshot import Origin, Snapshot
from reloader.issuer.rules.step import IssuerReason, Wait
from reloader.issuer.stored.predecessor import Predecessor
from reloader.pki.info import rfc3339

FIRST_CONFIG_BACKOFF, LONGEST_CONFIG_BACKOFF = timedelta(minutes=5), timedelta(hours=6)


@dataclass(frozen=True)
class ConfigChange:
    snapshot: Snapshot
    address: Address
    #: The digests of the config that the object shows, and of ours.
    before: str
    after: str

    def contested(self, why: str) -> Wait | None:
        """Ours is the old config if the object says so, unless our file was edited after that."""
        snapshot, record = self.snapshot, self._record_of_ours
        if record is None or snapshot.origin is Origin.ONCE:
            return None
        if snapshot.origin is Origin.EDIT and record == snapshot.first_records.get(self.address):
            return None
        latest = (
            snapshot.now + LONGEST_CONFIG_BACKOFF + snapshot.definition.settle
        )  # Later is a wrong clock's.
        if not snapshot.now < record.until <= latest:
            return None
        cause = f"{why}, since a replica with another config rewrote it"
        message = f"{cause}; leaving it until {rfc3339(record.until)}"
        return Wait(IssuerReason.CONTESTED, message, look_again=record.until)

    def record(self, start: datetime) -> Predecessor:
        """Two configs that take turns wait twice as long each time."""
        earlier, length = self._record_of_ours, FIRST_CONFIG_BACKOFF
        if earlier and start - earlier.until < LONGEST_CONFIG_BACKOFF:
            length = max(length, 2 * min(earlier.length, LONGEST_CONFIG_BACKOFF / 2))
        return Predecessor(self.before, start + length, length)

    @property
    def _record_of_ours(self) -> Predecessor | None:
        record = Predecessor.read(self.snapshot[self.address].item)
        return record if record and record.config == self.after else None
