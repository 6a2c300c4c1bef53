"""Recognise a Deployment that runs the issuer, and read its settings and its config. Pure."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Self

from reloader.durations import parse_duration
from reloader.errors import ConfigError, InvalidValue
from reloader.issuer.config.definitions import Definition, Name
from reloader.issuer.config.parse import parse_config
from reloader.kube.resources import Object


@dataclass(frozen=True)
class IssuerDeployment:
    name: Name
    #: The ConfigMap beside the Deployment, and the key in it, that hold the config.
    config_map: str
    key: str
    #: The namespace of the names in the config that have none.
    default_namespace: str
    #: These two are the settings as they are written, or empty if they are unset.
    identity: str
    settle: str
    is_available: bool
    annotations: Mapping[str, str]

    @classmethod
    def of(cls, deployment: Object) -> Self | None:
        """Return None unless a container runs `issue` with a config from a ConfigMap."""
        metadata, pod = deployment["metadata"], deployment["spec"]["template"]["spec"]
        for container in pod["containers"]:
            words = [*container.get("command", []), *container.get("args", [])]
            settings = _settings(container, words)
            config = PurePosixPath(settings.get("config", ""))
            if "issue" in words and (config_map := _config_map_at(pod, container, config.parent)):
                return cls(
                    name=Name(metadata["namespace"], metadata["name"]),
                    config_map=config_map,
                    key=config.name,
                    default_namespace=settings.get("namespace") or metadata["namespace"],
                    identity=settings.get("identity", ""),
                    settle=settings.get("settle", ""),
                    is_available=bool((deployment.get("status") or {}).get("availableReplicas")),
                    annotations=metadata.get("annotations") or {},
                )
        return None

    def definitions(self, config_map: Object | None) -> tuple[Definition, ...]:
        """Parse the config as that issuer does. Raises ConfigError."""
        text = ((config_map or {}).get("data") or {}).get(self.key)
        if text is None:
            raise ConfigError(f"its ConfigMap has no {self.key}, or is gone", "restore the ConfigMap")
        try:
            settle = parse_duration(self.settle) if self.settle else None
        except InvalidValue as error:
            raise ConfigError(error.cause, error.remedy) from None
        return parse_config(text.encode(), self.default_namespace, settle)


def _settings(container: Object, words: list[str]) -> dict[str, str]:
    """Return the options by name. A flag outranks a variable, and a variable from `valueFrom` is empty."""
    variables = {
        variable["name"].removeprefix("RELOADER_").lower(): variable.get("value", "").strip()
        for variable in container.get("env") or []
        if variable["name"].startswith("RELOADER_")
    }
    return variables | dict(re.findall(r"--([a-z]+)[= ](\S+)", " ".join(words)))


def _config_map_at(pod: Object, container: Object, folder: PurePosixPath) -> str | None:
    volumes = {volume["name"]: volume.get("configMap") for volume in pod.get("volumes") or []}
    for mount in container.get("volumeMounts") or []:
        source = volumes.get(mount["name"])
        if source and not source.get("items") and PurePosixPath(mount["mountPath"]) == folder:
            return str(source.get("name", ""))
    return None
