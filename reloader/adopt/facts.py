"""What was read from the cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from reloader.errors import Fault
from reloader.issuer.config.definitions import Name
from reloader.kube.cabundles import Reference, ServicePort
from reloader.survey.backend import Backend
from reloader.survey.facts import DeployedDefinition
from reloader.survey.pods import Pod
from reloader.survey.shell import Shell
from reloader.survey.webhooks import Webhook
from reloader.webhooks.served import Served


@dataclass(frozen=True, kw_only=True)
class Facts:
    #: The objects that the user named.
    named: tuple[Reference, ...]
    #: Those of the whole cluster.
    webhooks: tuple[Webhook, ...]
    #: For every Service that is called in the namespaces that the takeover reaches.
    backends: Mapping[ServicePort, Backend] = field(default_factory=dict)
    #: What the replicas of those Services showed in a handshake.
    served: Mapping[ServicePort, Served] = field(default_factory=dict)
    #: All the pods of those namespaces.
    pods: Mapping[str, tuple[Pod, ...]] = field(default_factory=dict)
    #: By namespace, for those that could be read.
    labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    #: For each target Secret, a name that no Secret has and no pod mounts; or why none was found.
    signers: Mapping[str, Name | Fault] = field(default_factory=dict)
    #: Whether the signers go in the issuer's namespace, and not beside their targets.
    is_signer_placed: bool = False
    #: By target Secret, the Deployment of our issuer that writes it already.
    issuers: Mapping[str, DeployedDefinition] = field(default_factory=dict)
    #: What could not be read, such as `get secrets`, and why.
    missed: Mapping[str, Fault] = field(default_factory=dict)
    shell: Shell = field(default_factory=Shell)

    def backend(self, webhook: Webhook) -> Backend | None:
        return self.backends.get(webhook.entry.service) if webhook.entry.service else None

    def served_by(self, webhook: Webhook) -> Served:
        return self.served.get(webhook.entry.service, Served()) if webhook.entry.service else Served()
