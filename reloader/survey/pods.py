"""Describe the pods behind a Service, and the Secrets that they take their files from."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Self

from reloader.kube.resources import Object, is_namespace, is_object_name
from reloader.text import shortened

SCALED_DOWN, WITHOUT_PODS = "scaled to 0", "without pods"

_SIDECAR_SOURCES = ("RELOADER_SECRET", "RELOADER_SERVER_SECRET_NAME", "RELOADER_LABEL_SELECTOR")
_LONGEST_TROUBLE = 100


@dataclass(frozen=True)
class Mount:
    secret: str
    #: The pod starts without it.
    is_optional: bool = False
    #: The kubelet never updates a file that is mounted by `subPath`.
    by_sub_path: bool = False
    #: The server reads it from the API server, by the name in a variable, as knative/pkg does.
    by_variable: bool = False
    #: Only our sidecar can follow a Secret in another namespace. None stands for the pod's own.
    namespace: str | None = None


@dataclass(frozen=True)
class Pod:
    """A pod, or the template of a workload that has none."""

    #: The name is `pod/NAME` or `deployment/NAME`, as kubectl spells it.
    name: str
    labels: Mapping[str, str]
    spec: Object
    #: If it does not run, this is Kubernetes' own word for why.
    trouble: str | None = None
    #: `kubectl rollout restart` of this workload replaces it.
    workload: str | None = None
    #: The last of its running containers started at this time.
    started: datetime | None = None

    @classmethod
    def of(cls, pod: Object) -> Self:
        name, labels = f"pod/{pod['metadata']['name']}", pod["metadata"].get("labels") or {}
        return cls(
            name, labels, pod["spec"], _trouble(pod), _workload(pod["metadata"], labels), _started(pod)
        )

    @classmethod
    def template_of(cls, kind: str, workload: Object) -> Self:
        template = workload["spec"]["template"]
        trouble = SCALED_DOWN if workload["spec"].get("replicas") == 0 else WITHOUT_PODS
        name = f"{kind.lower()}/{workload['metadata']['name']}"
        return cls(name, template["metadata"].get("labels") or {}, template["spec"], trouble, name)

    @property
    def containers(self) -> list[Object]:
        return [*self.spec["containers"], *self.spec.get("initContainers", [])]

    @cached_property
    def has_sidecar(self) -> bool:
        return any(map(self.has_variable, _SIDECAR_SOURCES))

    def has_variable(self, name: str) -> bool:
        return any(name in variables(container) for container in self.containers)

    @cached_property
    def words(self) -> list[str]:
        """Return the commands and the arguments of all its containers."""
        return [word for one in self.containers for key in ("command", "args") for word in one.get(key) or []]

    def has_flag(self, flag: str) -> bool:
        """Whether a Go program would read this Boolean flag as true."""
        pattern = re.compile(rf"--?{flag.lstrip('-')}(=(1|t|true))?", re.IGNORECASE)
        return any(map(pattern.fullmatch, self.words))

    @cached_property
    def mounts(self) -> list[Mount]:
        followed = (mount for container in self.containers for mount in _followed(variables(container)))
        mounted = list(self._mounted())
        names = {mount.secret for mount in mounted}
        apart = (mount for mount in followed if not (mount.by_variable and mount.secret in names))
        return [mount for mount in (*apart, *mounted) if is_object_name(mount.secret)]

    def _mounted(self) -> Iterator[Mount]:
        uses = defaultdict(list)
        for container in self.containers:
            for use in container.get("volumeMounts") or []:
                uses[use["name"]].append(use)
        for volume in self.spec.get("volumes") or []:
            its_uses = uses[volume["name"]]
            by_sub_path = any(use.get("subPath") or use.get("subPathExpr") for use in its_uses)
            for source in [volume, *((volume.get("projected") or {}).get("sources") or [])]:
                if its_uses and (secret := source.get("secret")):
                    name = secret.get("secretName") or secret.get("name", "")
                    yield Mount(name, bool(secret.get("optional")), by_sub_path)


def variables(container: Object) -> dict[str, str | None]:
    """Return a container's variables. A `valueFrom` gives None, or a blank for the pod's namespace."""
    found: dict[str, str | None] = {}
    for variable in container.get("env") or []:
        source = variable.get("valueFrom")
        if not source:
            found[variable["name"]] = variable.get("value", "").strip()
        elif (source.get("fieldRef") or {}).get("fieldPath") == "metadata.namespace":
            found[variable["name"]] = ""
        else:
            found[variable["name"]] = None
    return found


def _followed(settings: Mapping[str, str | None]) -> Iterator[Mount]:
    yield Mount(settings.get("WEBHOOK_SECRET_NAME") or "", by_variable=True)
    namespace = settings.get("RELOADER_NAMESPACE", "")
    is_in_another_cluster = settings.get("RELOADER_SOURCE_KUBECONFIG", "") != ""
    if is_in_another_cluster or namespace is None or (namespace and not is_namespace(namespace)):
        return
    for name in re.split("[,\n]", settings.get("RELOADER_SECRET") or ""):
        yield Mount(name.strip(), namespace=namespace or None)


def _workload(metadata: Object, labels: Mapping[str, str]) -> str | None:
    """A Deployment names its ReplicaSets after itself and the hash of their template."""
    for owner in metadata.get("ownerReferences") or []:
        kind, name, suffix = owner["kind"], owner["name"], f"-{labels.get('pod-template-hash')}"
        if kind == "ReplicaSet" and name.endswith(suffix):
            kind, name = "Deployment", name.removesuffix(suffix)
        is_known = kind in ("Deployment", "StatefulSet", "DaemonSet") and owner.get("apiVersion") == "apps/v1"
        if is_known and is_object_name(name):
            return f"{kind.lower()}/{name}"
    return None


def _started(pod: Object) -> datetime | None:
    containers = (pod.get("status") or {}).get("containerStatuses", [])
    times = [container.get("state", {}).get("running", {}).get("startedAt") for container in containers]
    return max(map(datetime.fromisoformat, filter(None, times)), default=None)


def _trouble(pod: Object) -> str | None:
    status = pod.get("status") or {}
    for container in [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]:
        if reason := container.get("state", {}).get("waiting", {}).get("reason"):
            return shortened(f"in {reason}", _LONGEST_TROUBLE)
    phase = status.get("phase")
    return shortened(phase, _LONGEST_TROUBLE) if phase and phase != "Running" else None
