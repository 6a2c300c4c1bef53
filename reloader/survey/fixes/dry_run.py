"""Suggest a dry run of a request that the webhook matches, so that the API server calls it."""

from reloader.kube.resources import CONFIG_MAPS, PODS, SECRETS, Object, is_object_name
from reloader.survey.fixes.script import Fix, Repair, Script
from reloader.survey.matching import covers, labels_for
from reloader.survey.observations import Facts
from reloader.survey.shell import Raw, compact, joined

_DRY_RUN = "--dry-run=server", "-f", "-"
#: This pod passes the strictest Pod Security level, which is checked before a validating webhook.
_POD = {
    "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    "containers": [
        {
            "name": "trial",
            "image": "trial",
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
    ],
}
_BODIES: dict[object, Object] = {CONFIG_MAPS: {}, SECRETS: {}, PODS: {"spec": _POD}}
_OPERATORS = {"In": "{key} in ({values})", "NotIn": "{key} notin ({values})", "Exists": "{key}"}


def suggest_dry_run(facts: Facts, purpose: str) -> Fix:
    if not facts.webhook.reference.kind.admission_type:
        return Fix(f"read one of its objects in a version that is not the stored one, {purpose}")
    command = _create(facts) or _replace(facts)
    text = f"make one request that it matches, with `--dry-run=server`, {purpose}"
    return Fix(text, Script(repair=Repair.TRIAL, steps=(command,)) if command else None)


def _create(facts: Facts) -> str | None:
    labels = labels_for(facts.webhook.scope.get("objectSelector", {}))
    for resource in (CONFIG_MAPS, SECRETS, PODS):
        if labels is not None and covers(facts.webhook, resource, "CREATE"):
            metadata = {"generateName": "trial-", "labels": labels}
            item = {"apiVersion": "v1", "kind": resource.kind, "metadata": metadata, **_BODIES[resource]}
            create = facts.shell.kubectl("create", *_DRY_RUN, namespace=_namespace(facts) or "default")
            return f"{joined('echo', compact(item))} | {create}"
    return None


def _replace(facts: Facts) -> str | None:
    """Send an existing object back unchanged, for a kind of which we cannot make one."""
    names = (
        f"{resource}.{group}".removesuffix(".")
        for rule in facts.webhook.scope.get("rules", [])
        if {"UPDATE", "*"} & set(rule.get("operations") or [])
        for group in rule.get("apiGroups") or []
        for resource in rule.get("resources") or []
    )
    if not (name := next(filter(is_object_name, names), None)):
        return None
    namespace, selector = _namespace(facts), facts.webhook.scope.get("objectSelector")
    filters = [*([] if namespace else ["-A"]), *(["-l", _as_text(selector)] if selector else [])]
    get = facts.shell.kubectl("get", name, *filters, "-o", "jsonpath={.items[0]}", namespace=namespace)
    return f"{get} | {facts.shell.kubectl('replace', *_DRY_RUN)}"


def _namespace(facts: Facts) -> Raw | None:
    """Return shell code that finds a namespace which the webhook selects, or None if it selects all."""
    if not (selector := facts.webhook.scope.get("namespaceSelector")):
        return None
    first = "jsonpath={.items[0].metadata.name}"
    return Raw(f'"$({facts.shell.kubectl("get", "namespaces", "-l", _as_text(selector), "-o", first)})"')


def _as_text(selector: Object) -> str:
    terms = [f"{key}={value}" for key, value in (selector.get("matchLabels") or {}).items()]
    for term in selector.get("matchExpressions") or []:
        form = _OPERATORS.get(term["operator"], "!{key}")
        terms.append(form.format(key=term["key"], values=",".join(term.get("values") or [])))
    return ",".join(terms)
