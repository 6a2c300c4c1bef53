"""The pods behind a Service, and the Secrets that they take their files from."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from reloader.kube.resources import Object, is_object_name


@dataclass(frozen=True)
class Mount:
    secret: str
    #: The pod starts without it.
    is_optional: bool = False
    #: The kubelet never updates a file that is mounted by `subPath`.
    by_sub_path: bool = False
    #: Our sidecar follows it, and the kubelet does not.
    by_sidecar: bool = False


@dataclass(frozen=True)
class Pod:
    """A pod, or the template of a workload that has none."""

    #: As kubectl spells it: `pod/NAME` or `deployment/NAME`.
    name: str
    labels: Mapping[str, str]
    spec: Object
    #: Why it does not run, in a word or two of Kubernetes' own.
    trouble: str | None = None

    @classmethod
    def of(cls, pod: Object) -> Self:
        metadata = pod["metadata"]
        return cls(f"pod/{metadata['name']}", metadata.get("labels") or {}, pod["spec"], _trouble(pod))

    @classmethod
    def template_of(cls, kind: str, workload: Object) -> Self:
        template = workload["spec"]["template"]
        trouble = "scaled to 0" if workload["spec"].get("replicas") == 0 else "without pods"
        name = f"{kind.lower()}/{workload['metadata']['name']}"
        return cls(name, template["metadata"].get("labels") or {}, template["spec"], trouble)

    @property
    def containers(self) -> list[Object]:
        return [*self.spec["containers"], *self.spec.get("initContainers", [])]

    @property
    def variables(self) -> list[Object]:
        return [each for container in self.containers for each in container.get("env") or []]

    @property
    def has_sidecar(self) -> bool:
        sources = ("RELOADER_SECRET", "RELOADER_SERVER_SECRET_NAME", "RELOADER_LABEL_SELECTOR")
        return any(each["name"] in sources for each in self.variables)

    @property
    def mounts(self) -> list[Mount]:
        return [each for each in (*self._followed(), *self._mounted()) if is_object_name(each.secret)]

    def _followed(self) -> Iterator[Mount]:
        for each in self.variables:
            if each["name"] == "RELOADER_SECRET":
                for name in re.split("[,\n]", each.get("value", "")):
                    yield Mount(name.strip(), by_sidecar=True)

    def _mounted(self) -> Iterator[Mount]:
        uses = [each for container in self.containers for each in container.get("volumeMounts") or []]
        for volume in self.spec.get("volumes") or []:
            its_uses = [each for each in uses if each["name"] == volume["name"]]
            by_sub_path = any(each.get("subPath") or each.get("subPathExpr") for each in its_uses)
            for source in [volume, *((volume.get("projected") or {}).get("sources") or [])]:
                if its_uses and (secret := source.get("secret")):
                    name = secret.get("secretName") or secret.get("name", "")
                    yield Mount(name, bool(secret.get("optional")), by_sub_path)


def _trouble(pod: Object) -> str | None:
    status = pod.get("status") or {}
    for each in [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]:
        if reason := each.get("state", {}).get("waiting", {}).get("reason"):
            return f"in {reason}"
    return None if status.get("phase") == "Running" else status.get("phase")
