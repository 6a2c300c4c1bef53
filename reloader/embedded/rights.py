"""All the RBAC that a watcher needs, for the message when some is missing. Its rules can be pasted."""

import json
from collections import defaultdict
from collections.abc import Sequence

from reloader.kube.cabundles import KINDS
from reloader.kube.resources import Resource
from reloader.sidecar.settings import Trust

_READ = ["list", "watch"]

_Rule = dict[str, list[str]]


def for_reading(namespace: str, secrets: Sequence[str], trust: Trust) -> str:
    """`secrets` is empty if they are chosen by label, which RBAC cannot tell apart."""
    return _advice(namespace, [_rule("", ["secrets"], secrets, _READ)], _for_the_gate(trust, _READ))


def for_issuing(namespace: str, secrets: Sequence[str], inject: Trust) -> str:
    role = [
        _rule("", ["secrets", "events"], (), ["create"]),
        _rule("", ["secrets"], secrets, ["get", *_READ, "update"]),
    ]
    injecting = [] if inject.is_auto else _for_the_gate(inject, ["get", *_READ, "patch"])
    return _advice(namespace, role, injecting + _for_finding_callers())


def _advice(namespace: str, role: list[_Rule], cluster_role: list[_Rule]) -> str:
    advice = f"bind its account to a Role in namespace {namespace} with rules: {json.dumps(role)}"
    return (
        f"{advice}, and to a ClusterRole with rules: {json.dumps(cluster_role)}" if cluster_role else advice
    )


def _for_the_gate(trust: Trust, verbs: list[str]) -> list[_Rule]:
    """`verbs` are for the objects that are listed."""
    if trust.is_auto:
        return _for_finding_callers()
    names: dict[Resource, list[str]] = defaultdict(list)
    for reference in trust.objects:
        names[reference.resource].append(reference.name)
    return [_rule(kind.group, [kind.plural], named, verbs) for kind, named in names.items()]


def _for_finding_callers() -> list[_Rule]:
    return [_rule(kind.group, [kind.plural], (), _READ) for kind in KINDS]


def _rule(group: str, resources: list[str], names: Sequence[str], verbs: list[str]) -> _Rule:
    named = {"resourceNames": list(names)} if names else {}
    return {"apiGroups": [group], "resources": resources, **named, "verbs": verbs}
