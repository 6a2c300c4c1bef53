"""The links on the API server's side. Each is the audit's decision, so that the two cannot disagree."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from reloader.doctor.findings import Finding, Link, State
from reloader.errors import Reason
from reloader.kube.client import Client, apart_from
from reloader.kube.credentials import load_pod_credentials
from reloader.kube.kubeconfig import default_loader
from reloader.runtime.settings import Address
from reloader.sidecar.settings import Settings
from reloader.survey import findings as audit
from reloader.survey import renewal
from reloader.survey.discovery import Discovery
from reloader.survey.facts import Facts
from reloader.survey.meter import Meter
from reloader.survey.scope import why_idle
from reloader.survey.settings import Settings as SurveySettings
from reloader.survey.surveyor import Surveyor, decide_or_give_up
from reloader.survey.verify import Verifier
from reloader.survey.webhooks import Webhook
from reloader.trust.chain import Chain
from reloader.trust.expiry import near_end

#: Whatever else the audit finds broken is about the way to the server.
_ABOUT_TRUST = (
    Reason.UNTRUSTED,
    Reason.EXPIRED,
    Reason.NOT_YET_VALID,
    Reason.WRONG_NAMES,
    Reason.BUNDLE_EMPTY,
    Reason.DOUBLE_BASE64,
)


async def gather(client: Client, webhooks: Sequence[Webhook], given: Settings) -> list[Facts]:
    """As far as these credentials allow. What a pod may not read, the audit leaves unknown."""
    settings = SurveySettings(context=given.context, kubeconfig=given.kubeconfig)
    is_inside = (
        not given.trust_kubeconfig and default_loader(given.kubeconfig, given.context) is load_pod_credentials
    )
    async with apart_from(client) as second:
        surveyor = Surveyor(settings, client, is_inside, meter=Meter(second))
        return await surveyor.gather(webhooks, Discovery(client))


def trust(chains: Mapping[str, Chain], entries: Sequence[Facts], now: datetime) -> Finding:
    """`chains` are the pod's own, by what to call them, with the one in service first."""
    doubt = None
    for label, chain in chains.items():
        for facts in entries:
            verifier = Verifier(facts, now)
            if found := verifier.unusable_bundle or verifier.refusal(chain):
                if why_idle(facts.webhook):
                    found = replace(found, state=audit.State.WARNING)
                finding = _as_link(
                    Link.CABUNDLE, found.about(f"{label}, {chain.info}, in {facts.bundle.where}"), facts
                )
                if finding.state is State.BROKEN:
                    return finding
                doubt = doubt or finding
    for facts in entries:  # Another replica's leaf.
        for found in decide_or_give_up(facts, now).findings:
            if found.state is audit.State.BROKEN and found.fault.reason in _ABOUT_TRUST:
                return _as_link(Link.CABUNDLE, found.about(facts.bundle.where), facts)
    where = ", ".join(dict.fromkeys(facts.bundle.where for facts in entries))
    label, chain = next(iter(chains.items()))
    return doubt or Finding(Link.CABUNDLE, State.OK, f"{where} trusts {label}, {chain.info}")


def expiry(served: Chain, entries: Sequence[Facts], now: datetime) -> Iterator[Finding]:
    """Nothing, unless the end is near."""
    if entries:
        fault = renewal.ending(served, min(entries, key=lambda facts: facts.validity_of(served)), now)
    else:
        fault = near_end(served, served.own_validity, now)
    if fault:
        yield Finding.of(Link.EXPIRY, fault, State.WARNING)


def service(facts: Facts, server: Address | None, now: datetime) -> Finding | None:
    """None for a `url` that nothing is known against."""
    called, endpoints = facts.webhook.entry.service, facts.backend.route.endpoints
    for found in decide_or_give_up(facts, now).findings:
        is_about_the_way = found.fault.reason not in (*_ABOUT_TRUST, Reason.COVERS_ITSELF)
        # The audit's other doubts are about what we could not see, which from a pod is most of it.
        if is_about_the_way and (
            found.state is audit.State.BROKEN or found.fault.reason is Reason.UNANSWERED
        ):
            return _as_link(Link.SERVICE, found, facts)
    if called is None or facts.webhook.calls_api_server:
        return None
    if facts.backend.unseen:
        return Finding(Link.SERVICE, State.SKIPPED, str(facts.backend.unseen))
    if facts.backend.route.fault:  # The audit does not call that broken while nothing calls the webhook.
        return Finding.of(Link.SERVICE, facts.backend.route.fault, State.WARNING)
    ports = {endpoint.port for endpoint in endpoints}
    if server and server.port not in ports:
        cause = f"{called} leads to port {min(ports)}, but the server that is probed has port {server.port}"
        return Finding(
            Link.SERVICE, State.WARNING, cause, Reason.WRONG_PORT, "check the Service's `targetPort`"
        )
    ready = sum(endpoint.is_ready for endpoint in endpoints)
    message = f"{called} has port {called.port}, and {ready} of {len(endpoints)} endpoints ready"
    return Finding(Link.SERVICE, State.OK, message)


def _as_link(link: Link, found: audit.Finding, facts: Facts) -> Finding:
    """A pod sees too little of the cluster for a safe fix, so its command is the audit that prints one."""
    state = State.BROKEN if found.state is audit.State.BROKEN else State.WARNING
    commands = (
        (facts.shell.command("reloader", "audit", str(facts.webhook.reference)),) if found.script else ()
    )
    return replace(Finding.of(link, found.fault, state), commands=commands)
