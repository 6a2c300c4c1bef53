"""The issuer's own metrics."""

from collections.abc import Mapping
from datetime import datetime
from itertools import islice

from prometheus_client import CollectorRegistry

from reloader.issuer.config.definitions import Definition, Name
from reloader.issuer.overview import DefinitionState
from reloader.runtime.metrics import Factory

#: How many of a definition's stale replicas get a series of their own. All are counted.
NAMED_REPLICAS = 20


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        new = Factory(registry)
        each = ("kind", "secret")
        self.expiration = new.gauge(
            "reloader_issuer_certificate_expiration_timestamp_seconds", "When a CA or a leaf expires.", *each
        )
        self.renewal = new.gauge(
            "reloader_issuer_next_renewal_timestamp_seconds", "When a CA or a leaf is due for renewal.", *each
        )
        self.rotations = new.counter(
            "reloader_issuer_rotations_total", "CAs put to use, and leaves issued.", *each
        )
        self.errors = new.counter(
            "reloader_issuer_errors_total", "Attempts that failed, or were held back.", "signer"
        )
        self.conflicts = new.counter(
            "reloader_issuer_conflicts_total", "Times that another writer made us wait.", "signer"
        )
        self.failing = new.gauge(
            "reloader_issuer_failing", "1 while a definition cannot be completed.", "signer"
        )
        self.staged = new.gauge("reloader_issuer_staged", "1 while a new CA waits to sign.", "signer")
        self.external = new.gauge(
            "reloader_issuer_external", "1 for a signer whose CA is the user's to renew.", "secret"
        )
        self.config_rejected = new.gauge(
            "reloader_issuer_config_rejected", "1 while the config file is not the one in use."
        )
        self._state = new.gauge(
            "reloader_issuer_state", "1 for a definition's present state.", "signer", "state"
        )
        self._stale = new.gauge(
            "reloader_issuer_stale_replicas", "Replicas that have not taken up their target's leaf.", "signer"
        )
        self._fails_at = new.gauge(
            "reloader_issuer_stale_replica_failure_timestamp_seconds",
            "When the API server stops trusting what a stale replica serves.",
            *("signer", "replica"),
        )
        self._per_signer = self.errors, self.conflicts, self.failing, self.staged, self.external, self._stale
        self._named_replicas: dict[Name, list[str]] = {}

    def add(self, definition: Definition) -> None:
        """Start at zero, so that `increase()` sees the first event."""
        for metric in self._per_signer:
            metric.labels(definition.signer)
        self.failing.labels(definition.signer).set(0)  # An earlier config's faults are not this one's.
        self.external.labels(definition.signer).set(definition.is_external)
        for labels in _certificates(definition):
            self.rotations.labels(*labels)

    def set_state(self, signer: Name, state: DefinitionState | None) -> None:
        for other in DefinitionState:
            self._state.remove(signer, other)
        if state:
            self._state.labels(signer, state).set(1)

    def set_stale(self, signer: Name, fails_at: Mapping[str, datetime]) -> None:
        """`fails_at` maps the stale replicas' names to their dates, with the most urgent first."""
        for name in self._named_replicas.pop(signer, ()):
            self._fails_at.remove(signer, name)
        for name in islice(fails_at, NAMED_REPLICAS):
            self._fails_at.labels(signer, name).set(fails_at[name].timestamp())
            self._named_replicas.setdefault(signer, []).append(name)
        self._stale.labels(signer).set(len(fails_at))

    def remove_dates(self, kind: str, secret: str) -> None:
        """A series that nothing updates any more would set off the expiry alert."""
        self.expiration.remove(kind, secret)
        self.renewal.remove(kind, secret)

    def remove(self, definition: Definition, successor: Definition | None) -> None:
        for labels in _certificates(definition) - (_certificates(successor) if successor else set()):
            self.remove_dates(*labels)
            self.rotations.remove(*labels)
        self.set_state(definition.signer, None)
        self.set_stale(definition.signer, {})
        if successor is None:
            for metric in self._per_signer:
                metric.remove(definition.signer)


def _certificates(definition: Definition) -> set[tuple[str, str]]:
    return {("signer", str(definition.signer))} | {("target", str(t.secret)) for t in definition.targets}
