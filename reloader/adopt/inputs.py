"""These types hold the command's settings, and what it has read from the cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from reloader.errors import Fault
from reloader.issuer.config.definitions import Name
from reloader.kube.cabundles import Reference, ServicePort
from reloader.survey.observations import DeployedDefinition, WebhookBackend
from reloader.survey.pods import Pod
from reloader.survey.shell import Shell
from reloader.survey.webhooks import Webhook
from reloader.webhooks.served import Served


@dataclass(frozen=True, kw_only=True)
class Settings:
    objects: tuple[Reference, ...]
    #: Print the chart's values instead of a config file.
    values: bool = False
    namespace: str | None = None
    context: str | None = None
    kubeconfig: str | None = None

    @property
    def issuer_namespace(self) -> str | None:
        """Return the namespace of the issuer and its signers. None puts a signer beside its first target."""
        return self.namespace or ("certs" if self.values else None)

    @property
    def shell(self) -> Shell:
        return Shell(self.context, self.kubeconfig)


@dataclass(frozen=True, kw_only=True)
class Facts:
    #: The user named these objects.
    named: tuple[Reference, ...]
    #: These are all the webhooks of the cluster.
    webhooks: tuple[Webhook, ...]
    #: The next three cover the namespaces that the takeover reaches.
    backends: Mapping[ServicePort, WebhookBackend] = field(default_factory=dict)
    served: Mapping[ServicePort, Served] = field(default_factory=dict)
    pods: Mapping[str, tuple[Pod, ...]] = field(default_factory=dict)
    #: These are the labels of each namespace that could be read.
    labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    #: Each target Secret has a free name for its signer Secret, or the reason why there is none.
    signers: Mapping[str, Name | Fault] = field(default_factory=dict)
    #: Whether the signers go in the issuer's namespace, and not beside their targets.
    is_signer_placed: bool = False
    #: These target Secrets are in the config of a deployed issuer already.
    issuers: Mapping[str, DeployedDefinition] = field(default_factory=dict)
    #: These reads failed. The keys are rights, such as `get secrets`.
    missed: Mapping[str, Fault] = field(default_factory=dict)
    shell: Shell = field(default_factory=Shell)

    def backend(self, webhook: Webhook) -> WebhookBackend | None:
        return self.backends.get(webhook.entry.service) if webhook.entry.service else None

    def served_by(self, webhook: Webhook) -> Served:
        return self.served.get(webhook.entry.service, Served()) if webhook.entry.service else Served()
