"""Keep two replicas with different configs, as in a rollout, from rewriting an object in turns.

The replica that applies its config records a digest of the one that it replaced. A replica that finds its own
config in that record is the outdated one, and leaves the object alone for a while.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from reloader.issuer.config.definitions import ObjectKey
from reloader.issuer.rules.snapshot import Origin, Snapshot
from reloader.issuer.rules.step import IssuerReason, Wait
from reloader.issuer.stored.records import PreviousConfig
from reloader.pki.info import rfc3339

FIRST_CONFIG_BACKOFF, LONGEST_CONFIG_BACKOFF = timedelta(minutes=5), timedelta(hours=6)


@dataclass(frozen=True)
class ConfigChange:
    snapshot: Snapshot
    address: ObjectKey
    #: The digests of the config that the object shows, and of our own.
    stored: str
    ours: str

    def contested(self, why: str) -> Wait | None:
        """Wait if the object says that our config was replaced, unless our file was edited after that."""
        snapshot, record = self.snapshot, self._record_of_ours
        if record is None or snapshot.origin is Origin.ONCE:
            return None
        if snapshot.origin is Origin.EDIT and record == snapshot.earlier_changes.get(self.address):
            return None
        # A later end than this comes from a wrong clock.
        latest = snapshot.now + LONGEST_CONFIG_BACKOFF + snapshot.definition.settle
        if not snapshot.now < record.until <= latest:
            return None
        message = (
            f"{why}, since a replica with another config rewrote it; leaving it until {rfc3339(record.until)}"
        )
        return Wait(IssuerReason.CONTESTED, message, look_again=record.until)

    def annotations(self, start: datetime) -> dict[str, str]:
        """Record the config that we replace. Two configs that take turns wait twice as long each time."""
        earlier, length = self._record_of_ours, FIRST_CONFIG_BACKOFF
        if earlier and start - earlier.until < LONGEST_CONFIG_BACKOFF:
            length = max(length, 2 * min(earlier.length, LONGEST_CONFIG_BACKOFF / 2))
        return PreviousConfig(self.stored, start + length, length).annotations

    @property
    def _record_of_ours(self) -> PreviousConfig | None:
        record = PreviousConfig.read(self.snapshot[self.address].item)
        return record if record and record.digest == self.ours else None
