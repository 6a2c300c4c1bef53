"""These types hold all that was read and observed about one webhook."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from reloader.durations import format_duration
from reloader.errors import Fault
from reloader.issuer.config.definitions import Definition
from reloader.issuer.deployment import IssuerDeployment
from reloader.kube.cabundles import Reference
from reloader.pki.cabundle import cas_in, skipped_in
from reloader.pki.certificate import Certificate
from reloader.pki.paths import Validity
from reloader.survey.call_counts import Calls, CallStatus
from reloader.survey.managers import manager_of
from reloader.survey.managers.row import Installation, Manager
from reloader.survey.pods import Pod
from reloader.survey.secrets import Secret, serving_secret
from reloader.survey.shell import Shell, jsonpath
from reloader.survey.webhooks import Webhook, WebhookIndex
from reloader.trust.bundle import LONG_AGO, Bundle
from reloader.trust.chain import Chain
from reloader.webhooks.routes import Endpoint, Route
from reloader.webhooks.served import Answer


@dataclass(frozen=True, kw_only=True)
class WebhookBackend:
    route: Route
    #: If the route could not be read, it is empty, and this says why.
    unseen: Fault | None = None
    #: The Service selects these pods, newest first. If there are none, their workloads' templates stand in.
    #: It is None if there is no selector, or the pods cannot be listed.
    pods: tuple[Pod, ...] | None = None
    secrets: tuple[Secret, ...] = ()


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
class ProxyResult:
    """The result of the API server's own request to a pod, through its pod proxy."""

    #: It is None if the failure does not show whether the pod was reached.
    is_reached: bool | None
    error: str = ""

    @property
    def was_refused(self) -> bool:
        return self.is_reached is False and "connection refused" in self.error


@dataclass(frozen=True)
class CertManagerCertificate:
    """The Certificate that the Secret names, or else the one that the webhook's object names."""

    name: str
    #: It is None if the Certificate cannot be read.
    exists: bool | None = None
    #: The leaf that it last issued expires at the first time, and is to be renewed at the second.
    not_after: datetime | None = None
    renewal: datetime | None = None


@dataclass(frozen=True)
class DeployedDefinition:
    """One definition, and the Deployment of our issuer that runs it."""

    deployment: IssuerDeployment
    definition: Definition
    #: The issuer last reported this failure in an Event, and nothing has succeeded since.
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
    backend: WebhookBackend
    answers: Mapping[Endpoint, Answer] = field(default_factory=dict)
    proxy_results: Mapping[Endpoint, ProxyResult] = field(default_factory=dict)
    calls: Calls | None = None
    #: The index has all four kinds only if this webhook needs a fix.
    index: WebhookIndex = field(default_factory=WebhookIndex)
    #: These are all the pods of the Service's namespace, if the manager's row needs them.
    neighbours: tuple[Pod, ...] = ()
    #: If its Service is missing, these are its facts with each Service of that name in another namespace.
    alternatives: "tuple[Facts, ...]" = ()
    #: These are the facts of the APIService that the API server passes this webhook's calls on to.
    relay: "Facts | None" = None
    #: This machine's trust store stands in for the API server's if the caBundle is blank.
    system_roots: tuple[Certificate, ...] = ()
    #: The labels of the Service's namespace are None if they were not needed, or could not be read.
    namespace_labels: Mapping[str, str] | None = None
    certificate: CertManagerCertificate | None = None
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
        """Return the chain of each ready endpoint that showed one."""
        return {where: one.chain for where, one in self.answers.items() if one.chain and where.is_ready}

    @cached_property
    def secret(self) -> Secret | None:
        shown = [answer.chain for answer in self.answers.values() if answer.chain]
        return serving_secret(self.backend.secrets, self.webhook.entry.host, shown)

    @property
    def stored(self) -> Chain | None:
        return self.secret.chain if self.secret else None

    @property
    def missing(self) -> list[Secret]:
        """Return the Secrets that the pods need, and that do not exist."""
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
    def call_status(self) -> CallStatus:
        return self.calls.call_status if self.calls else CallStatus.UNDECIDED

    @property
    def gets_through(self) -> bool:
        """Whether the API server's counters, or its own check of an APIService, show that calls pass."""
        return self.call_status is CallStatus.WORKING or self.webhook.is_available

    def validity_of(self, chain: Chain) -> Validity:
        return chain.paths_to(self.bundle.cas).longest_lived or chain.own_validity
