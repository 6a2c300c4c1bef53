"""Judge one webhook. Each check is named for what it finds, and `decide` lists them in their order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from reloader.audit import fixes
from reloader.audit.facts import Facts
from reloader.audit.findings import Decision, Finding, Impact, Replica, State
from reloader.audit.replicas import judge_replicas, together
from reloader.audit.scope import guards_new_pods, selects
from reloader.audit.verify import unusable_bundle, validity_of, verify
from reloader.errors import Fault, Reason
from reloader.pki.info import rfc3339
from reloader.trust.expiry import near_end


def decide(facts: Facts, now: datetime) -> Decision:
    webhook, secret = facts.webhook, facts.backend.secret
    replicas = judge_replicas(facts, now)
    findings = [*_no_way_there(facts), *_refused(facts, replicas, now)]
    if not _has_broken(findings):
        findings += _unavailable(facts)
    findings += [
        *_ending(facts, now),
        *_bad_secret(facts, now),
        *together([each for each in replicas if each.endpoint.is_ready], State.WARNING),
        *_not_renewed(facts),
        *_covers_itself(facts, _has_broken(findings)),
        *_not_verified(facts),
    ]
    impact = Impact.BLOCKS if webhook.failure_policy == "Fail" else Impact.SKIPS
    if not webhook.is_called:
        impact, findings = Impact.NONE, [_at_most_a_warning(each) for each in findings]
    chains = list(facts.served.values()) or filter(None, [facts.stored])
    return Decision(
        reference=webhook.reference,
        webhook=webhook.entry.name,
        findings=tuple(sorted(findings, key=lambda each: each.state.rank)),
        replicas=replicas,
        expires=min((validity_of(each, facts).not_after for each in chains), default=None),
        failure_policy=webhook.failure_policy,
        impact=impact,
        manager=facts.manager,
        renews=facts.renews,
        secret=secret.name if secret else None,
        writer=webhook.writer,
    )


def _no_way_there(facts: Facts) -> Iterator[Finding]:
    backend = facts.backend
    if backend.unseen:
        yield Finding(State.UNKNOWN, backend.unseen)
    elif (fault := backend.route.fault) and fault.reason is Reason.NO_ENDPOINTS:
        yield Finding(State.BROKEN, _why_no_endpoints(fault, facts))
    elif fault and fault.reason is Reason.NO_SERVICE:
        yield Finding(
            State.BROKEN, replace(fault, remedy=f"{fault.remedy}; if it was uninstalled, remove the webhook")
        )
    elif fault:
        yield Finding(State.BROKEN, fault)
    elif backend.route.is_headless:
        cause = f"{facts.webhook.entry.service} is headless, and an API server that dials cluster IPs fails"
        remedy = "give it a cluster IP, unless the API server has --enable-aggregator-routing"
        yield Finding(State.UNKNOWN, Fault(Reason.HEADLESS, cause, remedy))


def _why_no_endpoints(fault: Fault, facts: Facts) -> Fault:
    pods, secret = facts.backend.pods, facts.backend.secret
    if secret and secret.exists is False:
        cause = f"{fault.cause}: Secret {secret.name}, which its pods need, does not exist"
        return Fault(fault.reason, cause, fixes.renew(facts))
    if troubled := next((each for each in pods or () if each.trouble), None):
        cause = f"{fault.cause}: {troubled.name} is {troubled.trouble}"
        service = facts.webhook.entry.service
        assert service
        return Fault(fault.reason, cause, f"see `kubectl -n {service.namespace} describe {troubled.name}`")
    if pods == ():
        selector = ",".join(map("=".join, facts.backend.route.selector.items()))
        return replace(fault, cause=f"{fault.cause}: no pod or workload has the labels {selector}")
    return fault


def _refused(facts: Facts, replicas: Sequence[Replica], now: datetime) -> Iterator[Finding]:
    if fault := unusable_bundle(facts, now):
        yield Finding(State.BROKEN, fault)
        return
    ready = [each for each in replicas if each.endpoint.is_ready]
    yield from together(ready, State.BROKEN, State.UNKNOWN)
    # One that is not ready gets no calls. Its leaf may still be why it is not.
    for finding in together([each for each in replicas if each.leaf and each not in ready], State.BROKEN):
        yield replace(finding, state=State.WARNING) if ready else finding


def _ending(facts: Facts, now: datetime) -> Iterator[Finding]:
    passing = [each for each in facts.served.values() if not verify(each, facts, now)]
    if not (passing and facts.webhook.entry.is_verified):
        return
    chain = min(passing, key=lambda each: validity_of(each, facts))
    validity = validity_of(chain, facts)
    if fault := near_end(chain, validity, now, facts.warn_within):
        newer = (each for each in filter(None, [facts.stored, *passing]) if not verify(each, facts, now))
        is_renewed = any(validity_of(each, facts).not_after > validity.not_after for each in newer)
        yield Finding(
            State.WARNING, replace(fault, remedy=fixes.reload(facts) if is_renewed else fixes.renew(facts))
        )


def _bad_secret(facts: Facts, now: datetime) -> Iterator[Finding]:
    """The next pod will get what the Secret holds, whatever the running ones serve."""
    secret, stored = facts.backend.secret, facts.stored
    if secret is None:
        return
    fault = None
    if secret.exists is False and not facts.backend.route.fault:
        fault = Fault(Reason.MISSING, "it does not exist", fixes.renew(facts))
    elif secret.fault:
        fault = secret.fault
    elif stored and not unusable_bundle(facts, now):
        is_shown = any(each.chain and each.chain.leaf == stored.leaf for each in facts.answers.values())
        # If the servers pass with a name that it lacks, it is a pair for something else, such as metrics.
        is_other = facts.served and not stored.covers(facts.bundle.host)
        if not (is_shown or is_other):
            finding = verify(stored, facts, now)
            ending = (
                None if facts.served else near_end(stored, validity_of(stored, facts), now, facts.warn_within)
            )
            fault = finding.fault if finding else ending and replace(ending, remedy=fixes.renew(facts))
    if fault:
        yield Finding(State.WARNING, fault.about(f"Secret {secret.name}, which new pods get"))


def _not_renewed(facts: Facts) -> Iterator[Finding]:
    if facts.lost_certificate and facts.stored:
        cause = (
            f"nothing will renew the leaf before {rfc3339(facts.stored.info.not_after)}: "
            f"its Certificate {facts.lost_certificate} is gone, or cert-manager is"
        )
        yield Finding(State.WARNING, Fault(Reason.NOT_RENEWED, cause, fixes.renew(facts)))


def _not_verified(facts: Facts) -> Iterator[Finding]:
    if not facts.webhook.entry.is_verified:
        cause = "`insecureSkipTLSVerify` is set, so the API server accepts any server"
        remedy = "issue it a certificate, put the CA in the caBundle, and remove that field"
        yield Finding(State.WARNING, Fault(Reason.NOT_VERIFIED, cause, remedy))


def _unavailable(facts: Facts) -> Iterator[Finding]:
    """The API server's own check of an APIService sees what we cannot, such as a firewall."""
    if words := facts.webhook.unavailable:
        remedy = "see its server's log, and that the control plane can reach its port"
        yield Finding(
            State.BROKEN, Fault(Reason.UNAVAILABLE, f"the API server finds it unavailable: {words}", remedy)
        )


def _covers_itself(facts: Facts, is_broken: bool) -> Iterator[Finding]:
    webhook, labels = facts.webhook, facts.namespace_labels
    if labels is None or not guards_new_pods(webhook):
        return
    if any(selects(webhook, labels, pod.labels) for pod in facts.backend.pods or ()):
        cause = "it fails closed and covers its own pods, so while it is broken none can be replaced"
        remedy = "leave its own namespace out with a `namespaceSelector`"
        if is_broken:
            yield Finding(
                State.BROKEN, Fault(Reason.COVERS_ITSELF, cause, f"before you restart a pod, {remedy}")
            )
        else:
            yield Finding(State.WARNING, Fault(Reason.COVERS_ITSELF, cause, remedy))


def _at_most_a_warning(finding: Finding) -> Finding:
    return replace(finding, state=State.WARNING) if finding.state is State.BROKEN else finding


def _has_broken(findings: Sequence[Finding]) -> bool:
    return any(each.state is State.BROKEN for each in findings)
