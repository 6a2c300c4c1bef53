"""All that was gathered about one webhook."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property

from reloader.audit.backend import Backend
from reloader.audit.managers import Manager, manager_of
from reloader.audit.webhooks import Webhook
from reloader.pki.paths import cas_in
from reloader.trust.bundle import LONG_AGO, Bundle
from reloader.trust.chain import Chain
from reloader.webhooks.routes import Endpoint
from reloader.webhooks.served import Answer


@dataclass(frozen=True, kw_only=True)
class Facts:
    webhook: Webhook
    backend: Backend
    answers: Mapping[Endpoint, Answer] = field(default_factory=dict)
    #: The DER of this machine's roots, which stand in for the API server's if the caBundle is blank.
    system_roots: tuple[bytes, ...] = ()
    #: Of the Service's namespace. None if they were not needed, or could not be read.
    namespace_labels: Mapping[str, str] | None = None
    #: The name of the cert-manager Certificate that made the Secret, if that no longer exists.
    lost_certificate: str | None = None
    warn_within: timedelta | None = None

    @cached_property
    def bundle(self) -> Bundle:
        entry = self.webhook.entry
        cas = cas_in(entry.ca_bundle) if entry.ca_bundle else self.system_roots
        return Bundle(str(self.webhook.reference), entry.host, dict.fromkeys(cas, LONG_AGO))

    @cached_property
    def manager(self) -> Manager | None:
        return manager_of(self.webhook, self.backend.secret)

    @property
    def renews(self) -> bool | None:
        return False if self.lost_certificate else self.manager.renews if self.manager else None

    @property
    def stored(self) -> Chain | None:
        """The Secret's chain."""
        return self.backend.secret.chain if self.backend.secret else None

    @cached_property
    def served(self) -> dict[Endpoint, Chain]:
        """By the ready endpoints that showed one."""
        return {where: each.chain for where, each in self.answers.items() if each.chain and where.is_ready}
