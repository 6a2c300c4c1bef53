"""Check the caBundle, the expiry and the Service. The audit decides each, so that the two agree."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from reloader.doctor.checks import Check, Link
from reloader.errors import Fault, Reason
from reloader.runtime.settings import Address
from reloader.sidecar.clusters import Clusters
from reloader.sidecar.facts import Auto, Candidate
from reloader.sidecar.facts import Facts as GateFacts
from reloader.sidecar.gate import no_caller_known
from reloader.sidecar.known_bundles import KnownBundles, not_found
from reloader.sidecar.settings import Settings
from reloader.sidecar.standing import our_entries
from reloader.survey import renewal
from reloader.survey.discovery import Discovery
from reloader.survey.findings import Finding, State
from reloader.survey.matching import why_idle
from reloader.survey.observations import Facts
from reloader.survey.surveyor import decide_or_give_up
from reloader.survey.verify import Verifier
from reloader.survey.webhooks import Webhook
from reloader.trust.bundle import Bundle, covered_by
from reloader.trust.chain import Chain
from reloader.trust.expiry import near_end
from reloader.webhooks.callers import Callers

NO_LEAF = "there is no leaf to verify"
#: Any other fault that the audit finds lies on the route to the server.
_ABOUT_TRUST = (
    Reason.UNTRUSTED,
    Reason.EXPIRED,
    Reason.NOT_YET_VALID,
    Reason.WRONG_NAMES,
    Reason.BUNDLE_EMPTY,
    Reason.DOUBLE_BASE64,
)


class GateEntries:
    """Finds the webhooks that must trust each of the sidecar's pairs, as its trust gate would."""

    def __init__(self, settings: Settings, clusters: Clusters, discovery: Discovery, now: datetime) -> None:
        self._settings, self._discovery, self._now = settings, discovery, now
        self._callers = Callers(clusters.callers, settings.sync_period) if clusters.callers else None
        self._unseen = clusters.no_credentials
        #: These say why an object or a pair has no entry to verify.
        self.checks: list[Check] = []

    async def search(self) -> None:
        """Search the cluster for callers, if the gate would. Call this before `by_name`."""
        if self._callers and self._settings.trust.is_auto:
            with self._discovery.waiting_for("the cluster's webhook configurations, CRDs and APIServices"):
                await self._callers.search_once()
            self._unseen = self._callers.forbidden
            for _, fault in self._callers.failing.values():
                self._warn(fault)

    async def by_name(self, pairs: Mapping[str, Sequence[Candidate]]) -> dict[str, list[Webhook]]:
        """Return the webhooks for each name in `pairs`, in which a name's published pair comes first."""
        trust = self._settings.trust
        if not trust.is_on:
            self._skip("RELOADER_TRUST is none")
            return {}
        webhooks = [(self._bundle(one), one) for one in await self._read(pairs) if one.entry.is_verified]
        found = {}
        for name in pairs:
            ours = self._ours(name, pairs, [bundle for bundle, _ in webhooks])
            found[name] = [one for bundle, one in webhooks if bundle in ours]
        if self._unseen and not any(found.values()):
            self._warn(no_caller_known(self._unseen).about("the trust gate is blind"))
        elif trust.is_auto or webhooks:
            for name in (name for name in pairs if not found[name]):
                self._skip(f"no webhook calls a host of {name}" if pairs[name] else NO_LEAF)
        return found

    async def _read(self, pairs: Mapping[str, Sequence[Candidate]]) -> list[Webhook]:
        listed = self._settings.trust.objects
        leaves = (pair.chain for each in pairs.values() for pair in each)
        references = listed or list(self._callers.of(leaves) if self._callers else ())
        webhooks, unread = await self._discovery.webhooks(references) if references else ([], {})
        for reference in references:
            fault = unread.get(reference)
            if fault is None:
                if not any(one.entry.is_verified for one in webhooks if one.reference == reference):
                    self._skip(f"{reference} verifies no server")
            elif not listed or fault.reason is Reason.NOT_UNDERSTOOD:
                self._warn(fault)
            elif fault.reason is Reason.NOT_FOUND:
                self.checks.append(Check.of(Link.CABUNDLE, not_found(reference)))
            else:
                self._skip(f"{reference} cannot be read")  # The check of RBAC says why.
        return webhooks

    def _ours(
        self, name: str, pairs: Mapping[str, Sequence[Candidate]], bundles: list[Bundle]
    ) -> list[Bundle]:
        published = next(iter(pairs[name]), None)
        facts = GateFacts(
            pairs[name],
            published,
            bundles=bundles,
            other_names=[each[0].chain for other, each in pairs.items() if each and other != name],
            auto=Auto(self._settings.settle) if self._settings.trust.is_auto else None,
        )
        ours = our_entries([each.chain for each in pairs[name]], facts, self._now)
        # An object may also list other servers' webhooks. If the leaf covers no host, it fails in any.
        return (covered_by(published.chain, ours) if published else []) or ours

    def _bundle(self, webhook: Webhook) -> Bundle:
        known = KnownBundles(str(webhook.reference)).saw([webhook.entry], self._now, self._now)
        (bundle,) = known.bundles.values()
        return bundle

    def _skip(self, why: str) -> None:
        self.checks.append(Check(Link.CABUNDLE, State.SKIPPED, why))

    def _warn(self, fault: Fault) -> None:
        self.checks.append(Check.of(Link.CABUNDLE, fault, State.WARNING))


def check_trust(chains: Mapping[str, Chain], entries: Sequence[Facts], now: datetime) -> Check:
    """Check that every entry trusts the pod's chains, which are keyed by a description, served one first."""
    doubt = None
    for label, chain in chains.items():
        for facts in entries:
            verifier = Verifier(facts, now)
            if found := verifier.unusable_bundle or verifier.refusal(chain):
                if why_idle(facts.webhook):
                    found = found.as_warning()
                finding = _as_link(
                    Link.CABUNDLE, found.about(f"{label}, {chain.info}, in {facts.bundle.where}"), facts
                )
                if finding.state is State.BROKEN:
                    return finding
                doubt = doubt or finding
    for facts in entries:  # Another replica's leaf.
        for found in decide_or_give_up(facts, now).findings:
            if found.state is State.BROKEN and found.fault.reason in _ABOUT_TRUST:
                return _as_link(Link.CABUNDLE, found.about(facts.bundle.where), facts)
    where = ", ".join(dict.fromkeys(facts.bundle.where for facts in entries))
    label, chain = next(iter(chains.items()))
    return doubt or Check(Link.CABUNDLE, State.OK, f"{where} trusts {label}, {chain.info}")


def check_expiry(served: Chain, entries: Sequence[Facts], now: datetime) -> Iterator[Check]:
    """Yield a warning if the chain is about to expire."""
    if entries:
        fault = renewal.expiry_warning(served, min(entries, key=lambda facts: facts.validity_of(served)), now)
    else:
        fault = near_end(served, served.own_validity, now)
    if fault:
        yield Check.of(Link.EXPIRY, fault, State.WARNING)


def check_service(facts: Facts, server: Address | None, now: datetime) -> Check | None:
    """Check the route to the server. Return None for a `url` in which no fault was found."""
    called, endpoints = facts.webhook.entry.service, facts.backend.route.endpoints
    for found in decide_or_give_up(facts, now).findings:
        is_about_route = found.fault.reason not in (*_ABOUT_TRUST, Reason.COVERS_ITSELF)
        # The audit's other doubts are about what we could not see, which from a pod is most of it.
        if is_about_route and (found.state is State.BROKEN or found.fault.reason is Reason.UNANSWERED):
            return _as_link(Link.SERVICE, found, facts)
    if called is None or facts.webhook.calls_api_server:
        return None
    if facts.backend.unseen:
        return Check(Link.SERVICE, State.SKIPPED, str(facts.backend.unseen))
    if facts.backend.route.fault:  # The audit does not call that broken while nothing calls the webhook.
        return Check.of(Link.SERVICE, facts.backend.route.fault, State.WARNING)
    ports = {endpoint.port for endpoint in endpoints}
    if server and server.port not in ports:
        cause = f"{called} leads to port {min(ports)}, but the server that is probed has port {server.port}"
        return Check(
            Link.SERVICE, State.WARNING, cause, Reason.WRONG_PORT, "check the Service's `targetPort`"
        )
    ready = sum(endpoint.is_ready for endpoint in endpoints)
    message = f"{called} has port {called.port}, and {ready} of {len(endpoints)} endpoints ready"
    return Check(Link.SERVICE, State.OK, message)


def _as_link(link: Link, found: Finding, facts: Facts) -> Check:
    """A pod sees too little of the cluster for a safe fix, so its command is the audit that prints one."""
    state = State.BROKEN if found.state is State.BROKEN else State.WARNING
    commands = (
        (facts.shell.command("reloader", "audit", str(facts.webhook.reference)),) if found.script else ()
    )
    return replace(Check.of(link, found.fault, state), commands=commands)
