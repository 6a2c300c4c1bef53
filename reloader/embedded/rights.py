"""All the RBAC that a watcher needs, for the message when some is missing. Its rules can be pasted."""

import json
from collections import defaultdict
from collections.abc import Sequence

from reloader.kube.cabundles import Reference
from reloader.kube.resources import Resource

_READ = ["list", "watch"]

_Rule = dict[str, list[str]]


def for_reading(namespace: str, secrets: Sequence[str], trust: Sequence[Reference]) -> str:
    """`secrets` is empty if they are chosen by label, which RBAC cannot tell apart."""
    return _advice(namespace, [_rule("", ["secrets"], secrets, _READ)], _by_kind(trust, _READ))


def for_issuing(namespace: str, secrets: Sequence[str], inject: Sequence[Reference]) -> str:
    role = [
        _rule("", ["secrets", "events"], (), ["create"]),
        _rule("", ["secrets"], secrets, ["get", *_READ, "update"]),
    ]
    return _advice(namespace, role, _by_kind(inject, ["get", *_READ, "patch"]))


def _advice(namespace: str, role: list[_Rule], cluster_role: list[_Rule]) -> str:
    advice = f"bind its account to a Role in namespace {namespace} with rules: {json.dumps(role)}"
    return (
        f"{advice}, and to a ClusterRole with rules: {json.dumps(cluster_role)}" if cluster_role else advice
    )


def _by_kind(references: Sequence[Reference], verbs: list[str]) -> list[_Rule]:
    names: dict[Resource, list[str]] = defaultdict(list)
    for reference in references:
        names[reference.resource].append(reference.name)
    return [_rule(kind.group, [kind.plural], named, verbs) for kind, named in names.items()]


def _rule(group: str, resources: list[str], names: Sequence[str], verbs: list[str]) -> _Rule:
    named = {"resourceNames": list(names)} if names else {}
    return {"apiGroups": [group], "resources": resources, **named, "verbs": verbs}
