"""A broken webhook may refuse the very writes that would repair it. It is then opened for that long."""

from collections import defaultdict
from dataclasses import replace

from reloader.kube.resources import PODS, SECRETS, SERVICES, WORKLOADS
from reloader.survey.facts import Facts
from reloader.survey.findings import Finding, Script
from reloader.survey.fixes import steps
from reloader.survey.scope import guards, selects, why_idle
from reloader.survey.webhooks import Webhook

_WRITES = "CREATE", "UPDATE", "DELETE"


def lifted(finding: Finding, facts: Facts, *, is_broken: bool) -> Finding:
    """While a webhook is broken, so are the others of its server, and any of them can be in the way."""
    if not is_broken and not finding.script.interrupts:
        return finding
    if not is_broken:
        remedy = f"{finding.fault.remedy}. Calls fail from the change of CA until the pods have restarted"
        finding = replace(finding, fault=replace(finding.fault, remedy=remedy))
    in_the_way = defaultdict(list)
    for webhook in facts.siblings:
        if finding.script.repair and _blocks(webhook, finding.script, facts):
            in_the_way[webhook.reference].append(webhook)
    if not in_the_way:
        return finding

    def set_policy(policy: str) -> tuple[str, ...]:
        fields = {"failurePolicy": policy}
        return tuple(steps.patch_webhooks(facts.shell, webhooks, fields) for webhooks in in_the_way.values())

    remedy = (
        f"{finding.fault.remedy}. The webhook would refuse that, so the commands let requests pass unchecked "
        "first, and undo that last"
    )
    script = replace(finding.script, lift=set_policy("Ignore"), undo=set_policy("Fail"))
    return Finding(finding.state, replace(finding.fault, remedy=remedy), script)


def may_block_a_repair(webhook: Webhook) -> bool:
    """Whether it is worth reading the labels of its namespace."""
    return any(guards(webhook, resource, *_WRITES) for resource in (PODS, SECRETS, SERVICES, *WORKLOADS))


def _blocks(webhook: Webhook, script: Script, facts: Facts) -> bool:
    """`matchConditions` are taken to match: a needless lift costs less than a repair that is refused."""
    if why_idle(webhook) or not any(guards(webhook, one, *_WRITES) for one in script.writes):
        return False
    written = [
        {},
        *(pod.labels for pod in facts.backend.pods or ()),
        facts.secret.labels if facts.secret else {},
    ]
    return any(selects(webhook, facts.namespace_labels, labels) for labels in written)
