"""A webhook that is down may refuse the very writes that would repair it. It fails open for that long."""

from dataclasses import replace

from reloader.kube.resources import PODS, SECRETS, SERVICES, WORKLOADS
from reloader.survey.facts import Facts
from reloader.survey.findings import Finding
from reloader.survey.fixes import steps
from reloader.survey.fixes.script import Script
from reloader.survey.scope import guards, selects, why_idle
from reloader.survey.webhooks import Webhook

_WRITES = "CREATE", "UPDATE", "DELETE"


def lifted(finding: Finding, facts: Facts) -> Finding:
    """A webhook that works is lifted too, since a restart can take its last pod. It still denies."""
    if not (plain := finding.script) or not plain.writes:
        return finding
    script = facts.index.once((plain.mark, facts.webhook.entry.host), lambda: _with_lift(plain, facts))
    if not script.lift:
        return finding
    remedy = f"{finding.fault.remedy}. The webhook could refuse that, so it fails open while the commands run"
    return Finding(finding.state, replace(finding.fault, remedy=remedy), script)


def may_block_a_repair(webhook: Webhook) -> bool:
    """Whether it is worth reading the labels of the webhook's namespace."""
    return any(guards(webhook, resource, *_WRITES) for resource in (PODS, SECRETS, SERVICES, *WORKLOADS))


def _with_lift(script: Script, facts: Facts) -> Script:
    """While one webhook is down, so are the others of its server, and any of them can be in the way."""
    siblings = facts.index.by_host[facts.webhook.entry.host]
    in_the_way = steps.by_object(one for one in siblings if _blocks(one, script, facts)).values()

    def set_policy(policy: str) -> tuple[str, ...]:
        return tuple(steps.patch_webhooks(facts.shell, one, {"failurePolicy": policy}) for one in in_the_way)

    return replace(script, lift=set_policy("Ignore"), undo=set_policy("Fail"))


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
