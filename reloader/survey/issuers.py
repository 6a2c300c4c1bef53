"""Find the Deployment of our issuer that writes a Secret, so that its config can be run from outside."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import PurePosixPath

from reloader.errors import ConfigError
from reloader.issuer.config.parse import parse_config
from reloader.kube.resources import CONFIG_MAPS, DEPLOYMENTS, Object, Query
from reloader.survey.discovery import Discovery
from reloader.survey.facts import Issuer
from reloader.survey.pods import variables

_PASSED_ON = ("identity", "settle")


async def find_issuer(discovery: Discovery, secret: str) -> Issuer | None:
    """`secret` is `namespace/name`."""
    for deployment in await discovery.listed(Query(DEPLOYMENTS, keep=_if_an_issuer)):
        issuer, namespace = deployment["issuer"], deployment["namespace"]
        config_map = await discovery.get(CONFIG_MAPS, issuer.config_map, issuer.namespace)
        text = (config_map.get("data") or {}).get(issuer.key, "") if isinstance(config_map, dict) else ""
        with suppress(ConfigError):
            definitions = parse_config(text.encode(), namespace, timedelta())
            if any(str(target.secret) == secret for one in definitions for target in one.targets):
                found: Issuer = replace(issuer, flags=(f"--namespace={namespace}", *issuer.flags))
                return found
    return None


def _if_an_issuer(deployment: Object) -> Object | None:
    """All that is kept of one: where its config is, and the namespace of the names there that have none."""
    metadata, pod = deployment["metadata"], deployment["spec"]["template"]["spec"]
    for container in pod["containers"]:
        words = [*container.get("command", []), *container.get("args", [])]
        settings = _settings(words, variables(container))
        for config_map, key in (
            _config_maps(pod, container, settings.get("config", "")) if "issue" in words else ()
        ):
            flags = tuple(f"--{name}={settings[name]}" for name in _PASSED_ON if name in settings)
            issuer = Issuer(metadata["namespace"], metadata["name"], config_map, key, flags)
            return {"issuer": issuer, "namespace": settings.get("namespace", metadata["namespace"])}
    return None


def _settings(words: list[str], environment: Mapping[str, str | None]) -> dict[str, str]:
    named = {name.removeprefix("RELOADER_").lower(): value for name, value in environment.items() if value}
    return named | dict(re.findall(r"--([a-z]+)[= ](\S+)", " ".join(words)))


def _config_maps(pod: Object, container: Object, config: str) -> Iterator[tuple[str, str]]:
    path = PurePosixPath(config)
    volumes = {volume["name"]: volume.get("configMap") for volume in pod.get("volumes") or []}
    for mount in container.get("volumeMounts") or []:
        source = volumes.get(mount["name"])
        if source and not source.get("items") and PurePosixPath(mount["mountPath"]) == path.parent:
            yield source.get("name", ""), path.name
