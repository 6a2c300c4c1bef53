"""Judge one webhook. Each check is named for what it finds, and `decide` lists them in their order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from reloader.errors import Fault, Reason
from reloader.kube.resources import SECRETS
from reloader.pki.cabundle import cas_in
from reloader.pki.info import rfc3339
from reloader.survey import renewal
from reloader.survey.call_counts import CallStatus
from reloader.survey.connectivity import is_hidden, judge_counters, notes_on_calls
from reloader.survey.findings import Decision, Finding, Impact, ReplicaVerdict, State
from reloader.survey.fixes import routes
from reloader.survey.fixes.script import Fix
from reloader.survey.fixes.steps import failing_open
from reloader.survey.managers.table import RELOADER
from reloader.survey.matching import guards, guards_new_pods, selects, why_idle
from reloader.survey.observations import Facts
from reloader.survey.replicas import judge_replicas, merged_findings
from reloader.survey.verify import Verifier
from reloader.text import shortened

_LONGEST_CAUSE = 1000


def decide(facts: Facts, now: datetime) -> Decision:
    webhook, idle = facts.webhook, why_idle(facts.webhook)
    # A call that the API server passes on to an APIService fares as that does.
    server = facts.relay or facts
    verifier = Verifier(server, now)
    replicas = judge_replicas(verifier)
    ready = [replica for replica in replicas if replica.endpoint.is_ready]

    findings = [*_route_faults(verifier), *_refused_replicas(verifier, replicas)]
    if not _has_broken(findings):
        findings += _false_condition(server)
    if facts.relay:
        findings = [finding.about(f"it calls {server.webhook.reference}") for finding in findings]
    if not (_has_broken(findings) or idle):
        findings += judge_counters(facts)
    findings += [
        *_expiring(verifier),
        *_bad_secret(verifier),
        *_missing_secrets(verifier),
        *merged_findings(ready, State.WARNING, State.SKIPPED),
        *_not_renewed(verifier),
        *_issuer_failing(server),
        *_second_writer(server),
        *_covers_itself(server, _has_broken(findings)),
        *_not_verified(server),
    ]

    impact = Impact.BLOCKS if webhook.failure_policy == "Fail" else Impact.SKIPS
    if idle:
        impact = Impact.NONE
        findings = [one.as_warning() if one.state is State.BROKEN else one for one in findings]
    findings = [failing_open(finding, server) for finding in findings]
    chains = list(server.served.values()) or filter(None, [server.stored])
    return Decision(
        reference=webhook.reference,
        webhook=webhook.entry.name,
        findings=tuple(sorted(map(_bounded, findings), key=lambda finding: finding.state.rank)),
        replicas=replicas,
        expires=min((server.validity_of(chain).not_after for chain in chains), default=None),
        failure_policy=webhook.failure_policy,
        impact=impact,
        idle=idle,
        manager=server.manager.name if server.manager else None,
        renews=_renews(server, now),
        secret=server.secret.name if server.secret else None,
        writer=webhook.writer,
        is_confirmed=_is_confirmed(facts, ready),
        is_partial=_is_partial(facts, ready),
        is_hidden=is_hidden(findings, facts.calls),
        calls=facts.calls,
        notes=(
            *notes_on_calls(findings, facts.calls),
            *_notes_on_unseen(server, ready),
            *_notes_on_secret(server),
        ),
        audit=facts.options.audit_command(webhook.reference),
    )


def _route_faults(verifier: Verifier) -> Iterator[Finding]:
    facts = verifier.facts
    unseen, fault = facts.backend.unseen, facts.backend.route.fault
    if unseen and not (facts.call_status is CallStatus.WORKING and unseen.reason is Reason.FORBIDDEN):
        yield Finding(State.UNKNOWN, unseen)
    elif fault and fault.reason is Reason.NO_ENDPOINTS:
        yield _why_no_endpoints(fault, verifier)
    elif fault and fault.reason is Reason.NO_SERVICE:
        fix = routes.without_service(facts, fault.remedy, _fitting_namespaces(verifier))
        yield Finding(State.BROKEN, fault).with_fix(fix)
    elif fault and fault.reason is Reason.WRONG_PORT:
        yield Finding(State.BROKEN, fault).with_fix(routes.other_port(facts, fault.remedy))
    elif fault:
        yield Finding(State.BROKEN, fault)
    elif facts.backend.route.is_headless and not facts.gets_through:
        cause = f"{facts.webhook.entry.service} is headless, and an API server that dials cluster IPs fails"
        remedy = "give it a cluster IP, unless the API server has --enable-aggregator-routing"
        yield Finding(State.UNKNOWN, Fault(Reason.HEADLESS, cause, remedy))


def _fitting_namespaces(verifier: Verifier) -> list[str]:
    """Return the namespaces whose Service of that name has a leaf that the caBundle accepts.

    A caBundle with no CA rules none out. It accepts none either, so no request reaches a stranger.
    """
    facts = verifier.facts
    has_no_ca = not cas_in(facts.webhook.entry.ca_bundle)
    others = (Verifier(alternative, verifier.now) for alternative in facts.alternatives)
    fitting = (other for other in others if has_no_ca or other.passing or other.stored_passes)
    return [str(other.facts.namespace) for other in fitting] if facts.webhook.entry.is_verified else []


def _why_no_endpoints(fault: Fault, verifier: Verifier) -> Finding:
    facts, pods = verifier.facts, verifier.facts.backend.pods
    cause, fix = fault.cause, Fix(fault.remedy)
    if missing := facts.missing:
        cause += f": Secret {missing[0].name}, which its pods need, does not exist"
        fix = verifier.fixes.recreate(missing[0])
    elif troubled := next((pod for pod in pods or () if pod.trouble), None):
        cause += f": {troubled.name} is {troubled.trouble}"
        fix = routes.without_pods(facts, troubled)
    elif pods == ():
        selector = ",".join(map("=".join, facts.backend.route.selector.items()))
        cause += f": no pod or workload has the labels {selector}"
    return Finding.of(State.BROKEN, fault.reason, cause, fix)


def _refused_replicas(verifier: Verifier, replicas: Sequence[ReplicaVerdict]) -> Iterator[Finding]:
    if verifier.facts.webhook.calls_api_server:
        return  # Its caBundle plays no part.
    if verifier.unusable_bundle:
        yield verifier.unusable_bundle
        return
    ready = [replica for replica in replicas if replica.endpoint.is_ready]
    yield from merged_findings(ready, State.BROKEN, State.UNKNOWN)
    # One that is not ready gets no calls. Its leaf may still be why it is not.
    for finding in merged_findings(
        [one for one in replicas if one.leaf and not one.endpoint.is_ready], State.BROKEN
    ):
        yield finding.as_warning() if ready else finding


def _false_condition(facts: Facts) -> Iterator[Finding]:
    """Report the condition that the API server has set. Its own check sees more, such as a firewall."""
    words, kind = facts.webhook.condition_error, facts.webhook.reference.kind
    if words and kind.is_aggregated:
        cause = f"the API server finds it unavailable: {words}"
        remedy = "see its server's log, and that the control plane can reach its port"
        yield Finding(State.BROKEN, Fault(Reason.UNAVAILABLE, cause, remedy))
    elif words:
        cause = f"the API server has not established it, so no client finds its kind: {words}"
        yield Finding(State.BROKEN, Fault(Reason.UNAVAILABLE, cause, "correct what the API server names"))


def _expiring(verifier: Verifier) -> Iterator[Finding]:
    facts = verifier.facts
    if not (verifier.passing and facts.webhook.entry.is_verified):
        return
    chain = min(verifier.passing.values(), key=facts.validity_of)
    if fault := renewal.expiry_warning(chain, facts, verifier.now):
        end = facts.validity_of(chain).not_after
        others = [
            *verifier.passing.values(),
            *([facts.stored] if facts.stored and verifier.stored_passes else []),
        ]
        if any(facts.validity_of(other).not_after > end for other in others):
            fix = verifier.fixes.reload()
        else:
            fix = verifier.fixes.renew(is_urgent=False)
        yield Finding(State.WARNING, fault).with_fix(fix)


def _bad_secret(verifier: Verifier) -> Iterator[Finding]:
    """Check the Secret's pair, which the next pod will get whatever the running ones serve."""
    facts, secret, stored = verifier.facts, verifier.facts.secret, verifier.facts.stored
    finding = Finding(State.WARNING, secret.fault) if secret and secret.fault else None
    is_shown = stored and any(one.chain and one.chain.leaf == stored.leaf for one in facts.answers.values())
    if stored and not (is_shown or verifier.unusable_bundle):
        finding = verifier.refusal(stored)
        if finding and finding.fault.reason is Reason.UNTRUSTED:
            finding = verifier.without_restart(finding)
        if not (finding or facts.served) and (fault := renewal.expiry_warning(stored, facts, verifier.now)):
            finding = Finding(State.WARNING, fault).with_fix(verifier.fixes.renew(is_urgent=False))
    if secret and finding:
        yield finding.as_warning().about(f"Secret {secret.name}, which new pods get")


def _missing_secrets(verifier: Verifier) -> Iterator[Finding]:
    facts = verifier.facts
    for secret in () if facts.backend.route.fault else facts.missing[:1]:
        cause = f"Secret {secret.name}, which new pods need, does not exist"
        yield Finding.of(State.WARNING, Reason.MISSING, cause, verifier.fixes.recreate(secret))


def _not_renewed(verifier: Verifier) -> Iterator[Finding]:
    facts, certificate = verifier.facts, verifier.facts.certificate
    if certificate and certificate.exists is False:
        why = f"its Certificate {certificate.name} is gone, or cert-manager is"
    elif facts.is_manager_off:
        why = "the program's own rotator is turned off"
    else:
        return
    if facts.stored:
        cause = f"nothing will renew the leaf before {rfc3339(facts.stored.leaf.not_after)}: {why}"
        yield Finding.of(State.WARNING, Reason.NOT_RENEWED, cause, verifier.fixes.renew(is_urgent=False))


def _issuer_failing(facts: Facts) -> Iterator[Finding]:
    issuer = facts.issuer
    if issuer and (issuer.failure or not issuer.deployment.is_available):
        is_up = issuer.deployment.is_available
        trouble = f"reported a failure {issuer.failure}" if is_up else "has no pod that is ready"
        cause = f"our issuer, Deployment {issuer.deployment.name}, {trouble}"
        status = facts.shell.command("reloader", "status", str(issuer.definition.signer))
        pods = issuer.on_deployment(facts.shell, "describe")
        yield Finding(State.WARNING, Fault(Reason.NOT_RENEWED, cause, f"see `{status}`, and `{pods}`"))


def _second_writer(facts: Facts) -> Iterator[Finding]:
    secret = facts.secret
    if secret and secret.chain and secret.has_our_labels and not secret.has_our_leaf:
        rival = secret.writer.name if secret.writer else "another program"
        cause = f"Secret {secret.name} is marked as our issuer's, but {rival} wrote its leaf"
        remedy = "turn one of the two off; if the issuer is gone, remove the Secret's label `managed-by`"
        yield Finding(State.WARNING, Fault(Reason.CONFLICT, cause, remedy))


def _covers_itself(facts: Facts, is_broken: bool) -> Iterator[Finding]:
    webhook, labels = facts.webhook, facts.namespace_labels
    if labels is None or not guards_new_pods(webhook):
        return
    if any(selects(webhook, labels, pod.labels) for pod in facts.backend.pods or ()):
        cause = "it fails closed and covers its own pods, so while it is broken none can be replaced"
        remedy = "leave its own namespace out with a `namespaceSelector`"
        yield Finding(
            State.BROKEN if is_broken else State.WARNING, Fault(Reason.COVERS_ITSELF, cause, remedy)
        )


def _not_verified(facts: Facts) -> Iterator[Finding]:
    if not facts.webhook.entry.is_verified:
        cause = "`insecureSkipTLSVerify` is set, so the API server accepts any server"
        remedy = "issue it a certificate, put the CA in the caBundle, and remove that field"
        yield Finding(State.WARNING, Fault(Reason.NOT_VERIFIED, cause, remedy))


def _renews(facts: Facts, now: datetime) -> bool | None:
    if facts.is_manager_off or (facts.certificate and facts.certificate.exists is False):
        return False
    if facts.manager is RELOADER and facts.issuer and not facts.issuer.deployment.is_available:
        return False
    if facts.secret and renewal.our_issuer_is_overdue(facts.secret, now):
        return False
    return facts.manager.renews if facts.manager else None


def _is_confirmed(facts: Facts, ready: Sequence[ReplicaVerdict]) -> bool:
    is_counted = bool(facts.calls and facts.calls.total.answered and not facts.calls.is_shared)
    is_reached = any(replica.proxied and replica.proxied.is_reached for replica in ready)
    return is_counted or is_reached or facts.webhook.is_available


def _is_partial(facts: Facts, ready: Sequence[ReplicaVerdict]) -> bool:
    are_broken = {bool(replica.finding and replica.finding.state is State.BROKEN) for replica in ready}
    some_are_answered = (
        facts.call_status is CallStatus.FAILING and facts.calls and facts.calls.recent.answered
    )
    return len(are_broken) > 1 or bool(some_are_answered)


def _notes_on_unseen(facts: Facts, ready: Sequence[ReplicaVerdict]) -> Iterator[str]:
    """Say what we could not see of a webhook that passes only on the API server's evidence."""
    faults = [facts.answers[one.endpoint].fault for one in ready if not (one.leaf or one.finding)]
    if facts.call_status is CallStatus.WORKING:
        faults.append(facts.backend.unseen)
    fault = next(iter(faults), None)
    if fault and fault.reason is not Reason.CONTROL_PLANE:
        yield f"the API server gets through, but we did not see what is served, or when that ends: {fault}"


def _notes_on_secret(facts: Facts) -> Iterator[str]:
    webhook, secret, labels = facts.webhook, facts.secret, facts.namespace_labels
    if secret is None and (unread := [one.name for one in facts.backend.secrets if one.exists is None]):
        yield f"its pods use Secret {unread[0]}, which was not read, so what new pods get was not checked"
    may_block = labels is not None and not facts.has_no_secret and guards(webhook, SECRETS, "UPDATE")
    if may_block and selects(webhook, labels, secret.labels if secret else {}):
        yield "it fails closed on its own Secret, so once it is broken it refuses the write that renews it"


def _bounded(finding: Finding) -> Finding:
    """Cut a finding's texts to length, since they quote names and messages from the cluster."""
    cause, remedy = (shortened(text, _LONGEST_CAUSE) for text in (finding.fault.cause, finding.fault.remedy))
    return replace(finding, fault=Fault(finding.fault.reason, cause, remedy))


def _has_broken(findings: Sequence[Finding]) -> bool:
    return any(finding.state is State.BROKEN for finding in findings)
