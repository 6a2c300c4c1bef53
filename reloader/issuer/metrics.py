"""The issuer's own metrics."""

from contextlib import suppress

from prometheus_client import CollectorRegistry

from reloader.issuer.config.definitions import Definition
from reloader.runtime.metrics import Factory


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        new = Factory(registry)
        each = ("kind", "secret")
        self.expiration = new.gauge(
            "reloader_issuer_certificate_expiration_timestamp_seconds", "When it expires.", *each
        )
        self.renewal = new.gauge(
            "reloader_issuer_next_renewal_timestamp_seconds", "When it is due for renewal.", *each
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

    def add(self, definition: Definition) -> None:
        """Start at zero, so that `increase()` sees the first event."""
        for metric in (self.errors, self.conflicts, self.failing, self.staged):
            metric.labels(definition.signer)
        self.failing.labels(definition.signer).set(0)  # An earlier config's faults are not this one's.
        self.external.labels(definition.signer).set(definition.is_external)
        for labels in _certificates(definition):
            self.rotations.labels(*labels)

    def remove(self, definition: Definition, successor: Definition | None) -> None:
        """A series that nothing updates any more would set off the expiry alert."""
        for labels in _certificates(definition) - (_certificates(successor) if successor else set()):
            for each in (self.expiration, self.renewal, self.rotations):
                with suppress(KeyError):
                    each.remove(*labels)
        if successor is None:
            for metric in (self.errors, self.conflicts, self.failing, self.staged, self.external):
                metric.remove(definition.signer)


def _certificates(definition: Definition) -> set[tuple[str, str]]:
    return {("signer", str(definition.signer))} | {("target", str(t.secret)) for t in definition.targets}
