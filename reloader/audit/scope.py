"""Whether an admission webhook stands in the way of its own pods, or of other writes."""

from collections.abc import Mapping

from reloader.audit.webhooks import Webhook
from reloader.kube.resources import Object


def guards_new_pods(webhook: Webhook) -> bool:
    """Whether it fails closed on the creation of some pods. With `matchConditions` we cannot tell."""
    return "matchConditions" not in webhook.scope and guards(webhook, "CREATE", "pods")


def guards(webhook: Webhook, operation: str, resource: str) -> bool:
    """Whether its rules fail closed on that, for a namespaced resource of the core group."""
    rules = webhook.scope.get("rules", [])
    return webhook.failure_policy == "Fail" and any(_is_for(each, operation, resource) for each in rules)


def selects(webhook: Webhook, namespace_labels: Mapping[str, str], pod_labels: Mapping[str, str]) -> bool:
    selectors = {"namespaceSelector": namespace_labels, "objectSelector": pod_labels}
    return all(_matches(webhook.scope.get(name, {}), labels) for name, labels in selectors.items())


def _is_for(rule: Object, operation: str, resource: str) -> bool:
    wanted = {"operations": operation, "apiGroups": "", "apiVersions": "v1", "resources": resource}
    return rule.get("scope") != "Cluster" and all(
        {value, "*", "*/*", f"{value}/*"} & set(rule.get(name) or []) for name, value in wanted.items()
    )


def _matches(selector: Object, labels: Mapping[str, str]) -> bool:
    def holds(term: Object) -> bool:
        value = labels.get(term["key"])
        is_there = value in term["values"] if term.get("values") else value is not None
        return is_there == (term["operator"] in ("In", "Exists"))

    wanted = selector.get("matchLabels") or {}
    return wanted.items() <= labels.items() and all(map(holds, selector.get("matchExpressions") or []))
