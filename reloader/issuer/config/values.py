"""Read the issuer's definitions from the chart's values. The rest of that file is Helm's to check."""

from datetime import timedelta

from reloader.durations import parse_duration
from reloader.issuer.config.definitions import Definition
from reloader.issuer.config.parse import read_definitions
from reloader.strict_yaml import Node

_KEYS = (
    *("definitions", "certificates", "clusterDomain", "env"),
    *("enabled", "ca", "leaf", "observe", "replicas", "resources"),
)


def issuer_part(document: Node) -> Node | None:
    """Return the `issuer` at the top, or under a subchart's name. A config file has none."""
    top = _children(document)
    charts = [] if "certificates" in top else [top, *map(_children, top.values())]
    parts = [chart["issuer"] for chart in charts if "issuer" in chart]
    # A parent chart may have an `issuer` of its own, as for cert-manager.
    listing = [part for part in parts if _children(part).keys() & {"definitions", "certificates"}]
    if len(listing) > 1:
        raise listing[1].error(f"is a second issuer, beside {listing[0].path}", "give each its own file")
    return next(iter(listing or parts), None)


def read_values(
    issuer: Node, namespace: str, settle: timedelta | None, identity: str
) -> tuple[Definition, ...]:
    """Read the definitions as the chart's issuer would get them. Raises ConfigError."""
    fields = issuer.mapping(*_KEYS, optional=True)
    named = [node for node in _children(fields["definitions"]).values() if node.value]
    if isinstance(fields["definitions"].value, list | str):
        raise fields["definitions"].error("must be a mapping", "put each definition under a name")
    if fields["certificates"].value:
        remedy = "put each entry under a name of your choice in `definitions`"
        raise fields["certificates"].error("is no longer read", remedy)
    if not named:
        raise issuer.error(
            "has no `definitions`, and those that the chart derives depend on the release",
            "`reloader status` finds them without --config",
        )
    env = _children(fields["env"])
    # Under another identity, every leaf would be issued again.
    if (node := env.get("RELOADER_IDENTITY")) and (theirs := node.optional(str)) and theirs != identity:
        raise node.error(f"is {theirs[:80]!r}, and not {identity!r}", "pass the same with --identity")
    if settle is None and (node := env.get("RELOADER_SETTLE")) and node.value:
        settle = node.required(parse_duration)
    return read_definitions(named, fields["clusterDomain"], namespace, settle)


def _children(node: Node) -> dict[str, Node]:
    return node.mapping(*filter(None, node.value)) if isinstance(node.value, dict) else {}
