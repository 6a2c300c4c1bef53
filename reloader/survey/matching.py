"""Work out which requests an admission webhook's rules and selectors match."""

from collections import defaultdict
from collections.abc import Mapping

from reloader.kube.cabundles import KINDS
from reloader.kube.resources import PODS, Object, Resource
from reloader.survey.webhooks import Webhook

#: Istio turns a webhook off by selecting a label that nothing is to have.
_DEACTIVATED = "istio.io/deactivated", "never-match"


def guards_new_pods(webhook: Webhook) -> bool:
    """Whether it fails closed on the creation of some pods. With `matchConditions` we cannot tell."""
    return "matchConditions" not in webhook.scope and guards(webhook, PODS, "CREATE")


def guards(webhook: Webhook, resource: Resource, *operations: str) -> bool:
    """Whether the webhook fails closed on any of these operations."""
    return webhook.failure_policy == "Fail" and any(covers(webhook, resource, one) for one in operations)


def covers(webhook: Webhook, resource: Resource, operation: str) -> bool:
    """Whether a rule matches. Of the resources that we ask about, all but the four kinds are namespaced."""
    wanted = {
        "operations": operation,
        "apiGroups": resource.group,
        "apiVersions": "v1",
        "resources": resource.plural,
    }
    other_scope = "Namespaced" if resource in KINDS else "Cluster"
    return any(
        rule.get("scope") != other_scope
        and all(
            {value, "*", "*/*", f"{value}/*"} & set(rule.get(name) or []) for name, value in wanted.items()
        )
        for rule in webhook.scope.get("rules", [])
    )


def selects(webhook: Webhook, namespace_labels: Mapping[str, str] | None, labels: Mapping[str, str]) -> bool:
    """Whether the selectors match. A namespace whose labels are not known counts as selected."""
    if namespace_labels is not None and not _matches(
        webhook.scope.get("namespaceSelector", {}), namespace_labels
    ):
        return False
    return _matches(webhook.scope.get("objectSelector", {}), labels)


def why_idle(webhook: Webhook) -> str | None:
    """Return why the API server never calls the webhook, or None if it may."""
    if webhook.idle:
        return webhook.idle
    scope = webhook.scope
    if any(condition["expression"].strip() == "false" for condition in scope.get("matchConditions", [])):
        return "one of its `matchConditions` is false"
    # A namespace selector lets every cluster-scoped object through.
    rules = scope.get("rules", [])
    is_namespaced = all(one.get("scope") == "Namespaced" or one.get("resources") == ["pods"] for one in rules)
    selectors = ["objectSelector", "namespaceSelector"] if is_namespaced else ["objectSelector"]
    if any(labels_for(scope.get(name, {})) is None for name in selectors):
        return "its selectors can match nothing"
    return None


def labels_for(selector: Object) -> dict[str, str] | None:
    """Return some labels that a selector matches, or None if no labels can."""
    terms = defaultdict(list)
    for key, value in (selector.get("matchLabels") or {}).items():
        terms[key].append({"key": key, "operator": "In", "values": [value]})
    for term in selector.get("matchExpressions") or []:
        terms[term["key"]].append(term)
    labels = {}
    for key, its_terms in terms.items():
        named = [value for term in its_terms for value in term.get("values") or []]
        unnamed = "x" * (1 + max(map(len, named), default=0))
        fitting = [
            value for value in (None, *named, unnamed) if all(_holds(term, value) for term in its_terms)
        ]
        if not fitting or (key, fitting[0]) == _DEACTIVATED:
            return None
        if fitting[0] is not None:
            labels[key] = fitting[0]
    return labels


def _matches(selector: Object, labels: Mapping[str, str]) -> bool:
    wanted, terms = selector.get("matchLabels") or {}, selector.get("matchExpressions") or []
    return wanted.items() <= labels.items() and all(_holds(term, labels.get(term["key"])) for term in terms)


def _holds(term: Object, value: str | None) -> bool:
    is_there = value in term["values"] if term.get("values") else value is not None
    return is_there == (term["operator"] in ("In", "Exists"))
