"""Whether an object that was made under another config is ours to rewrite now."""

from dataclasses import dataclass
from datetime import datetime

from reloader.issuer.config.definitions import Address
from reloader.issuer.rules.contention import FIRST_CONFIG_BACKOFF, LONGEST_CONFIG_BACKOFF
from reloader.issuer.rules.snapshot import Origin, Snapshot
from reloader.issuer.stored.predecessor import Predecessor


@dataclass(frozen=True)
class ConfigChange:
    snapshot: Snapshot
    address: Address
    #: The digests of the config that the object shows, and of ours.
    before: str
    after: str

    def yields_until(self, now: datetime) -> datetime | None:
        """Ours is the old config if this process saw it replaced, or if the object says so."""
        if self.snapshot.origin is Origin.ONCE:
            return None
        if (backoff := self.snapshot.contest(self.address).backoff).was_in_force:
            return backoff.ends(now)
        record = self._record_of_ours
        if record is None or self.snapshot.origin is Origin.EDIT:
            return None
        latest = now + LONGEST_CONFIG_BACKOFF + self.snapshot.definition.settle  # Later is a wrong clock's.
        return record.until if now < record.until <= latest else None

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
