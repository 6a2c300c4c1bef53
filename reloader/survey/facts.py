"""All that was gathered about one webhook."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from reloader.durations import format_duration
from reloader.issuer.config.definitions import Definition
from reloader.issuer.deployment import IssuerDeployment
from reloader.kube.cabundles import Reference
from reloader.pki.paths import Validity, cas_in, skipped_in
from reloader.survey.backend import Backend
from reloader.survey.evidence import Calls, Outlook, Reach
from reloader.survey.index import Index
from reloader.survey.managers import manager_of
from reloader.survey.managers.row import Installation, Manager
from reloader.survey.pods import Pod
from reloader.survey.secrets import Secret, serving_secret
from reloader.survey.shell import Shell, jsonpath
from reloader.survey.webhooks import Webhook
from reloader.trust.bundle import LONG_AGO, Bundle
from reloader.trust.chain import Chain
from reloader.webhooks.routes import Endpoint
from reloader.webhooks.served import Answer


@dataclass(frozen=True)
class Options:
    """The audit's flags that bear on its verdicts and on its commands."""

    shell: Shell = field(default_factory=Shell)
    #: Leave out the request through the API server's pod proxy.
    handshake_only: bool = False
    #: With None, a chain gets a warning once its renewal is late.
    warn_within: timedelta | None = None

    def audit_command(self, reference: Reference) -> str:
        flags = ["--handshake-only"] if self.handshake_only else []
        if self.warn_within is not None:
            flags.append(f"--warn-within={format_duration(self.warn_within)}")
        return self.shell.command("reloader", "audit", str(reference), "-A", "--json", *flags)


@dataclass(frozen=True)
class Certificate:
    """The cert-manager Certificate that the Secret names, or else the object."""

    name: str
    #: None if we may not read it.
    exists: bool | None = None
    #: The end of the leaf that it last issued, and when it means to renew that.
    not_after: datetime | None = None
    renewal: datetime | None = None


@dataclass(frozen=True)
class DeployedDefinition:
    """One definition, and the Deployment of our issuer that runs it."""

    deployment: IssuerDeployment
    definition: Definition
    #: The failure that it last reported in an Event, if nothing has succeeded since.
    failure: str | None = None

    @property
    def flags(self) -> list[str]:
        """These flags give a run from outside the cluster the Deployment's settings."""
        issuer = self.deployment
        settings = {
            "namespace": issuer.default_namespace,
            "identity": issuer.identity,
            "settle": issuer.settle,
        }
        return [f"--{name}={value}" for name, value in settings.items() if value]

    def read_config(self, shell: Shell) -> str:
        issuer = self.deployment
        words = "get", f"configmap/{issuer.config_map}", "-o", jsonpath(issuer.key)
        return shell.kubectl(*words, namespace=issuer.name.namespace)

    def on_deployment(self, shell: Shell, verb: str) -> str:
        name = self.deployment.name
        return shell.kubectl(verb, f"deployment/{name.name}", namespace=name.namespace)


@dataclass(frozen=True, kw_only=True)
class Facts:
    webhook: Webhook
    backend: Backend
    answers: Mapping[Endpoint, Answer] = field(default_factory=dict)
    reaches: Mapping[Endpoint, Reach] = field(default_factory=dict)
    calls: Calls | None = None
    #: The cluster's other webhooks. It has all four kinds only if this one needs a fix.
    index: Index = field(default_factory=Index)
    #: All the pods of the Service's namespace, if its manager's row needs those.
    neighbours: tuple[Pod, ...] = ()
    #: If its Service does not exist, how it would fare with each Service of that name in another namespace.
    namesakes: "tuple[Facts, ...]" = ()
    #: On the APIService that the API server passes this webhook's calls on to.
    relay: "Facts | None" = None
    #: The DER of this machine's roots, which stand in for the API server's if the caBundle is blank.
    system_roots: tuple[bytes, ...] = ()
    #: Of the Service's namespace. None if they were not needed, or could not be read.
    namespace_labels: Mapping[str, str] | None = None
    certificate: Certificate | None = None
    issuer: DeployedDefinition | None = None
    options: Options = field(default_factory=Options)

    @property
    def shell(self) -> Shell:
        return self.options.shell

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

    @property
    def missing(self) -> list[Secret]:
        """The Secrets that the pods need, and that do not exist."""
        return [one for one in self.backend.secrets if one.exists is False and not one.mount.is_optional]

    @property
    def installation(self) -> Installation:
        return Installation(self.webhook, self.secret, self.backend.pods or (), self.neighbours)

    @cached_property
    def manager(self) -> Manager | None:
        return manager_of(self.installation)

    @cached_property
    def is_manager_off(self) -> bool:
        return bool(self.manager and self.manager.is_off(self.installation))

    @cached_property
    def has_sidecar(self) -> bool:
        return any(pod.has_sidecar for pod in self.backend.pods or ())

    @cached_property
    def has_no_secret(self) -> bool:
        """Whether the pods were seen to get their pair from no mounted Secret: they make it, or fetch it."""
        is_unread = any(secret.exists is None for secret in self.backend.secrets)
        may_have_one = self.secret or is_unread or self.missing or self.has_sidecar
        return bool(self.backend.pods and self.served) and not may_have_one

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
