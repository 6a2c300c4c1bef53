"""The issuer's own metrics."""

from contextlib import suppress

from prometheus_client import CollectorRegistry, Counter, Gauge

from reloader.issuer.config.definitions import Definition


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"reloader_issuer_{name}", meaning, labels, registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"reloader_issuer_{name}", meaning, labels, registry=registry)

        each = ("kind", "secret")
        self.expiration = gauge("certificate_expiration_timestamp_seconds", "When it expires.", *each)
        self.renewal = gauge("next_renewal_timestamp_seconds", "When it is due for renewal.", *each)
        self.rotations = counter("rotations_total", "CAs put to use, and leaves issued.", *each)
        self.errors = counter("errors_total", "Attempts that failed, or were held back.", "signer")
        self.conflicts = counter("conflicts_total", "Times that another writer made us wait.", "signer")
        self.failing = gauge("failing", "1 while a definition cannot be completed.", "signer")
        self.staged = gauge("staged", "1 while a new CA waits to sign.", "signer")
        self.config_rejected = gauge("config_rejected", "1 while the config file is not the one in use.")

    def add(self, definition: Definition) -> None:
        """Start at zero, so that `increase()` sees the first event."""
        for metric in (self.errors, self.conflicts, self.failing, self.staged):
            metric.labels(definition.signer)
        for labels in _certificates(definition):
            self.rotations.labels(*labels)

    def remove(self, definition: Definition, successor: Definition | None) -> None:
        """A series that nothing updates any more would set off the expiry alert."""
        for labels in _certificates(definition) - (_certificates(successor) if successor else set()):
            for each in (self.expiration, self.renewal, self.rotations):
                with suppress(KeyError):
                    each.remove(*labels)
        if successor is None:
            for metric in (self.errors, self.conflicts, self.failing, self.staged):
                metric.remove(definition.signer)


def _certificates(definition: Definition) -> set[tuple[str, str]]:
    return {("signer", str(definition.signer))} | {("target", str(t.secret)) for t in definition.targets}
