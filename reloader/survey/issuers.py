"""Find the Deployments of our issuer, their definitions, and whether they are failing."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import PurePosixPath

from reloader.errors import ConfigError
from reloader.issuer.config.parse import parse_config
from reloader.kube.resources import CONFIG_MAPS, DEPLOYMENTS, EVENTS, Object, Query, field_equals
from reloader.survey.discovery import Discovery
from reloader.survey.facts import Issuer
from reloader.survey.managers import helm_release
from reloader.survey.pods import variables

_PASSED_ON = ("identity", "settle")
_COMPONENT = "reloader-issuer"


async def find_issuers(discovery: Discovery) -> list[Issuer]:
    """Return one for each definition of each Deployment."""
    return await discovery.shared(_issuers)


async def find_issuer(discovery: Discovery, secret: str) -> Issuer | None:
    """Return the issuer that has this target, given as `namespace/name`."""
    return (await discovery.shared(_by_target)).get(secret)


async def last_complaint(discovery: Discovery, issuer: Issuer) -> str | None:
    """Return the issuer's latest Event on one of the definition's Secrets, if that reports a failure."""
    assert issuer.definition
    for name in (issuer.definition.signer, *(target.secret for target in issuer.definition.targets)):
        event = (await discovery.shared(_latest_events, name.namespace)).get(name.name, {})
        if event.get("type") == "Warning" and event.get("reason", "").endswith(("Error", "Failed")):
            return f"at {event.get('lastTimestamp')}: {event.get('message')}"
    return None


async def _latest_events(discovery: Discovery, namespace: str) -> dict[str, Object]:
    """Return the issuer's last Event on each object. Of those in one second, the last stored counts."""
    events = await discovery.listed(Query(EVENTS, namespace, fields=field_equals("source", _COMPONENT)))
    ordered = sorted(
        events, key=lambda one: (one.get("lastTimestamp") or "", one["metadata"]["resourceVersion"].zfill(20))
    )
    return {event["involvedObject"].get("name", ""): event for event in ordered}


async def _by_target(discovery: Discovery) -> dict[str, Issuer]:
    issuers = await find_issuers(discovery)
    return {str(target.secret): one for one in issuers if one.definition for target in one.definition.targets}


async def _issuers(discovery: Discovery) -> list[Issuer]:
    found = []
    for deployment in await discovery.listed(Query(DEPLOYMENTS, keep=_if_an_issuer)):
        issuer, namespace = deployment["issuer"], deployment["namespace"]
        config_map = await discovery.get(CONFIG_MAPS, issuer.config_map, issuer.namespace)
        text = (config_map.get("data") or {}).get(issuer.key, "") if isinstance(config_map, dict) else ""
        with suppress(ConfigError):
            for definition in parse_config(text.encode(), namespace, timedelta()):
                flags = f"--namespace={namespace}", *issuer.flags
                found.append(replace(issuer, flags=flags, definition=definition))
    return found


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
            issuer = Issuer(
                metadata["namespace"],
                metadata["name"],
                config_map,
                key,
                flags,
                is_available=bool((deployment.get("status") or {}).get("availableReplicas")),
                release=helm_release(metadata.get("annotations") or {}),
            )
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
