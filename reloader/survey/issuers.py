"""Find the definitions that our deployed issuers run, and their latest failures."""

import asyncio
from contextlib import suppress

from reloader.errors import ConfigError
from reloader.issuer.config.definitions import Definition
from reloader.issuer.deployment import IssuerDeployment
from reloader.kube.resources import CONFIG_MAPS, DEPLOYMENTS, EVENTS, Object, Query, field_equals
from reloader.survey.discovery import Discovery
from reloader.survey.observations import DeployedDefinition

_COMPONENT = "reloader-issuer"


async def find_issuers(discovery: Discovery) -> list[DeployedDefinition]:
    """Return each definition of each issuer whose config can be read."""

    async def definitions_of(issuer: IssuerDeployment) -> list[DeployedDefinition]:
        item = await discovery.get(CONFIG_MAPS, issuer.config_map, issuer.name.namespace)
        with suppress(ConfigError):
            definitions = issuer.definitions(item if isinstance(item, dict) else None)
            return [DeployedDefinition(issuer, definition) for definition in definitions]
        return []

    issuers = (kept["issuer"] for kept in await discovery.listed(Query(DEPLOYMENTS, keep=_if_an_issuer)))
    return [one for found in await asyncio.gather(*map(definitions_of, issuers)) for one in found]


async def issuers_by_target(discovery: Discovery) -> dict[str, DeployedDefinition]:
    """Return the definition of each target Secret, by `namespace/name`."""
    return {
        str(target.secret): one for one in await find_issuers(discovery) for target in one.definition.targets
    }


async def last_failure(discovery: Discovery, definition: Definition) -> str | None:
    """Return the issuer's latest Event on one of the definition's Secrets, if that reports a failure."""
    for name in (definition.signer, *(target.secret for target in definition.targets)):
        event = (await discovery.shared(_latest_events, discovery, name.namespace)).get(name.name, {})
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


def _if_an_issuer(deployment: Object) -> Object | None:
    issuer = IssuerDeployment.of(deployment)
    return {"issuer": issuer} if issuer else None
