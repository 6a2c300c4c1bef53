"""All that was gathered about one webhook."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from reloader.pki.paths import Validity, cas_in, skipped_in
from reloader.survey.backend import Backend
from reloader.survey.evidence import Calls, Outlook, Reach
from reloader.survey.managers import Manager, manager_of
from reloader.survey.pods import Pod
from reloader.survey.secrets import Secret, serving_secret
from reloader.survey.shell import Shell
from reloader.survey.webhooks import Webhook
from reloader.trust.bundle import LONG_AGO, Bundle
from reloader.trust.chain import Chain
from reloader.webhooks.routes import Endpoint
from reloader.webhooks.served import Answer


@dataclass(frozen=True)
class Certificate:
    """The cert-manager Certificate that the Secret names."""

    name: str
    #: None if we may not read it.
    exists: bool | None = None
    #: The end of the leaf that it last issued, and when it means to renew that.
    not_after: datetime | None = None
    renewal: datetime | None = None


@dataclass(frozen=True)
class Issuer:
    """The Deployment of our issuer that has the Secret as a target, and where its config is."""

    namespace: str
    deployment: str
    config_map: str
    key: str
    #: Those of its settings that a run from outside needs too, as flags.
    flags: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Facts:
    webhook: Webhook
    backend: Backend
    answers: Mapping[Endpoint, Answer] = field(default_factory=dict)
    reaches: Mapping[Endpoint, Reach] = field(default_factory=dict)
    calls: Calls | None = None
    #: The admission webhooks that call the same server, this one included if it is one.
    siblings: tuple[Webhook, ...] = ()
    #: On the APIService that the API server passes this webhook's calls on to.
    relay: "Facts | None" = None
    #: The DER of this machine's roots, which stand in for the API server's if the caBundle is blank.
    system_roots: tuple[bytes, ...] = ()
    #: Of the Service's namespace. None if they were not needed, or could not be read.
    namespace_labels: Mapping[str, str] | None = None
    certificate: Certificate | None = None
    issuer: Issuer | None = None
    warn_within: timedelta | None = None
    shell: Shell = field(default_factory=Shell)

    @cached_property
    def bundle(self) -> Bundle:
        entry = self.webhook.entry
        cas = cas_in(entry.ca_bundle) if entry.ca_bundle else self.system_roots
        where, skipped = str(self.webhook.reference), skipped_in(entry.ca_bundle)
        return Bundle(where, entry.host, dict.fromkeys(cas, LONG_AGO), skipped=skipped)

    @cached_property
    def served(self) -> dict[Endpoint, Chain]:
        """By the ready endpoints that showed one."""
        return {where: one.chain for where, one in self.answers.items() if one.chain and where.is_ready}

    @cached_property
    def secret(self) -> Secret | None:
        shown = [answer.chain for answer in self.answers.values() if answer.chain]
        return serving_secret(self.backend.secrets, self.webhook.entry.host, shown)

    @property
    def stored(self) -> Chain | None:
        """The Secret's chain."""
        return self.secret.chain if self.secret else None

    @cached_property
    def manager(self) -> Manager | None:
        return manager_of(self.webhook, self.secret)

    @cached_property
    def has_sidecar(self) -> bool:
        return any(pod.has_sidecar for pod in self.backend.pods or ())

    @cached_property
    def has_no_secret(self) -> bool:
        """Whether the pods were seen to get their pair from no mounted Secret: they make it, or fetch it."""
        is_unread = any(secret.exists is None for secret in self.backend.secrets)
        return bool(self.backend.pods and self.served) and not (self.secret or is_unread or self.has_sidecar)

    @cached_property
    def pod_at(self) -> dict[Endpoint, Pod]:
        pods = {pod.name: pod for pod in self.backend.pods or ()}
        names = {where: f"pod/{where.pod.partition('/')[2]}" for where in self.answers if where.pod}
        return {where: pods[name] for where, name in names.items() if name in pods}

    @property
    def namespace(self) -> str | None:
        return self.webhook.entry.service.namespace if self.webhook.entry.service else None

    @property
    def outlook(self) -> Outlook:
        return self.calls.outlook if self.calls else Outlook.UNDECIDED

    def validity_of(self, chain: Chain) -> Validity:
        return chain.paths_to(self.bundle.cas).longest_lived or chain.own_validity
