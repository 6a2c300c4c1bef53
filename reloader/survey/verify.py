"""Turn the verdict of `trust/` on a caBundle and a chain into a finding with a fix."""

from datetime import datetime
from functools import cached_property

from reloader.errors import CertificateError, Fault, Reason
from reloader.pki import pem
from reloader.pki.info import rfc3339
from reloader.survey.findings import Finding, State
from reloader.survey.fixes.certificates import CertificateFixes
from reloader.survey.fixes.script import Fix
from reloader.survey.observations import Facts
from reloader.trust.chain import Chain
from reloader.trust.refusal import Lack, missing_intermediate
from reloader.webhooks.routes import Endpoint


class Verifier:
    """Verifies chains for one webhook at one moment."""

    def __init__(self, facts: Facts, now: datetime) -> None:
        self.facts, self.now = facts, now
        self.fixes = CertificateFixes(facts, now)

    @cached_property
    def passing(self) -> dict[Endpoint, Chain]:
        return {where: chain for where, chain in self.facts.served.items() if not self.refusal(chain)}

    @cached_property
    def stored_passes(self) -> bool:
        return bool(self.facts.stored and not self.refusal(self.facts.stored))

    @cached_property
    def unusable_bundle(self) -> Finding | None:
        """Return a finding if the caBundle can accept no chain at all."""
        ca_bundle, bundle, stored = self.facts.webhook.entry.ca_bundle, self.facts.bundle, self.facts.stored
        if not ca_bundle:
            return None
        if not bundle.cas and _is_encoded_twice(ca_bundle):
            fix = Fix("encode the CA's PEM once: a Secret's `data` is base64 already", self.fixes.copy_ca)
            return Finding.of(State.BROKEN, Reason.DOUBLE_BASE64, "the caBundle is base64-encoded twice", fix)
        if not bundle.cas:
            cause = (
                f"the caBundle holds no CA: {bundle.skipped if ca_bundle.strip() else 'it is a placeholder'}"
            )
            return Finding.of(State.BROKEN, Reason.BUNDLE_EMPTY, cause, self.fixes.inject)
        if (last := max(ca.not_after for ca in bundle.cas)) < self.now:
            cause = f"the {'last ' if bundle.cas[1:] else ''}CA in the caBundle expired at {rfc3339(last)}"
            is_renewed = stored and stored.ca and stored.own_validity.not_after > self.now
            fix = self.fixes.inject if is_renewed else self.fixes.renew()
            return Finding.of(State.BROKEN, Reason.EXPIRED, cause, fix)
        return None

    def refusal(self, chain: Chain) -> Finding | None:
        """Return None if the API server accepts the chain."""
        facts = self.facts
        if not facts.webhook.entry.is_verified:
            return None
        ruling = facts.bundle.rule_on(chain, self.now)
        if ruling.fault is None:
            return None
        if not ruling.refuses:
            return Finding(State.UNKNOWN, ruling.fault)
        if not (facts.webhook.entry.ca_bundle or facts.system_roots):
            cause = "the caBundle is blank, and this machine has no roots to try in its place"
            return Finding(State.UNKNOWN, Fault(Reason.UNVERIFIABLE, cause, "set SSL_CERT_FILE to a CA file"))
        refusal = facts.bundle.why_refused(chain, self.now)
        finding = Finding(State.BROKEN, refusal.fault)
        match refusal.lack:
            case Lack.HOST:
                return finding.with_fix(self.fixes.rename)
            case Lack.RENEWAL:
                return finding.with_fix(self.fixes.renew())
            case Lack.CA:
                return self._without_its_ca(finding, chain)
        return finding

    def without_restart(self, finding: Finding) -> Finding:
        """Forbid a restart in the fix for a bad leaf that new pods get, since good replicas would load it."""
        if not self.passing:
            return finding
        text = f"{finding.fault.remedy}; until then, do not restart the replicas that pass"
        return finding.with_fix(
            Fix(text, finding.script) if finding.script is self.fixes.copy_ca else Fix(text)
        )

    def _without_its_ca(self, finding: Finding, chain: Chain) -> Finding:
        facts, inject = self.facts, self.fixes.inject
        if not facts.webhook.entry.ca_bundle:
            cause = "the caBundle is blank, and no public CA signed the leaf"
            return Finding.of(State.BROKEN, Reason.BUNDLE_EMPTY, cause, inject)
        if stored := facts.stored:
            unsent = [*stored.certificates[1:], *stored.ca]
            if fault := missing_intermediate(chain, unsent, facts.bundle.cas, self.now):
                return Finding(State.BROKEN, fault)
        elif len(chain.certificates) == 1 and not chain.leaf.is_self_issued:
            inject = Fix(
                f"{inject.text}; if that CA is an intermediate, have the server send it", inject.script
            )
        return finding.with_fix(inject)


def _is_encoded_twice(ca_bundle: bytes) -> bool:
    try:
        pem.read(ca_bundle, "the caBundle", keys=False)
    except CertificateError as error:
        return error.reason is Reason.DOUBLE_BASE64
    return False
