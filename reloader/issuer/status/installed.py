"""Find the issuers that the chart installed, and read each one's config."""

from dataclasses import dataclass

from reloader.durations import parse_duration
from reloader.errors import ConfigError, Fault, InvalidValue, Reason, ReloaderError, interpreting
from reloader.issuer.config.definitions import Definition, Name
from reloader.issuer.config.parse import parse_config
from reloader.kube.client import Client
from reloader.kube.resources import CONFIG_MAPS, DEPLOYMENTS, Object, Query

#: The label with the chart's name is no use, since a subchart may have an alias.
_LABELS = "app.kubernetes.io/component=issuer"
_OTHERWISE = "pass the issuer's config with --config"


@dataclass(frozen=True)
class Installation:
    """One issuer's settings."""

    definitions: tuple[Definition, ...]
    identity: str
    #: None for a config file.
    deployment: Name | None = None


async def find_installed(client: Client, namespace: str | None) -> list[Installation | Fault]:
    """A fault stands for an issuer whose config cannot be read. Raises ReloaderError if there is none."""
    try:
        deployments = (await client.list(Query(DEPLOYMENTS, namespace, _LABELS))).items
    except ReloaderError as error:
        if error.reason is not Reason.FORBIDDEN:
            raise
        if namespace is None:
            return await find_installed(client, client.namespace)
        raise ReloaderError(error.reason, error.cause, f"{error.remedy}, or {_OTHERWISE}") from None
    found: list[Installation | Fault] = []
    for deployment in deployments:
        name = Name(deployment["metadata"]["namespace"], deployment["metadata"]["name"])
        try:
            with interpreting("it"):
                pod = deployment["spec"]["template"]["spec"]
                for container in (each for each in pod["containers"] if each.get("args") == ["issue"]):
                    found.append(await _read(client, name, pod, container))
        except (ReloaderError, InvalidValue) as error:
            found.append(Fault(Reason.BAD_CONFIG, error.cause, error.remedy).about(f"Deployment {name}"))
    if not found:
        where = f"namespace {namespace}" if namespace else "any namespace"
        remedy = f"give the release's namespace with -n, or {_OTHERWISE}" if namespace else _OTHERWISE
        raise ReloaderError(Reason.NOT_FOUND, f"the chart has installed no issuer in {where}", remedy)
    return found


async def _read(client: Client, name: Name, pod: Object, container: Object) -> Installation:
    env = {each["name"]: each.get("value", "").strip() for each in container.get("env", [])}
    volumes = {each["name"]: each.get("configMap", {}).get("name") for each in pod.get("volumes", [])}
    source = volumes.get("files")
    config_map = await client.get(CONFIG_MAPS, source, name.namespace) if source else None
    if (text := (config_map or {}).get("data", {}).get("config.yaml")) is None:
        raise ConfigError("its ConfigMap has no config.yaml, or is gone", _OTHERWISE)
    settle = parse_duration(env["RELOADER_SETTLE"]) if env.get("RELOADER_SETTLE") else None
    definitions = parse_config(text.encode(), env.get("RELOADER_NAMESPACE") or name.namespace, settle)
    return Installation(definitions, env.get("RELOADER_IDENTITY") or "reloader", name)
