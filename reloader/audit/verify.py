"""What the API server makes of a caBundle and a chain, and the cause in terms of what to change.

The verdict is `trust/`'s, as it is for the sidecar and the doctor. The API server has one wording for several
of these causes, and each has another fix.
"""

from dataclasses import replace
from datetime import datetime

from reloader.audit import fixes
from reloader.audit.facts import Facts
from reloader.audit.findings import Finding, State
from reloader.audit.managers import Manager
from reloader.errors import CertificateError, Fault, Reason
from reloader.pki import pem
from reloader.pki.go.certificate import parse
from reloader.pki.info import rfc3339
from reloader.pki.paths import Validity, skipped_in
from reloader.trust.chain import Chain

_NAMES_SHOWN = 4


def unusable_bundle(facts: Facts, now: datetime) -> Fault | None:
    """Why no chain at all could pass."""
    entry, cas = facts.webhook.entry, facts.bundle.cas
    if not entry.ca_bundle:
        return None
    if not cas:
        if _is_encoded_twice(entry.ca_bundle):
            remedy = "encode the CA's PEM once: a Secret's `data` is base64 already"
            return Fault(Reason.DOUBLE_BASE64, "the caBundle is base64-encoded twice", remedy)
        why = skipped_in(entry.ca_bundle) if entry.ca_bundle.strip() else "it is a placeholder"
        return Fault(Reason.BUNDLE_EMPTY, f"the caBundle holds no CA: {why}", fixes.inject(facts))
    if (last := max(parse(ca).not_after for ca in cas)) < now:
        cause = f"the {'last ' if cas[1:] else ''}CA in the caBundle expired at {rfc3339(last)}"
        is_renewed = facts.stored and facts.stored.ca and facts.stored.own_validity.not_after > now
        return Fault(Reason.EXPIRED, cause, fixes.inject(facts) if is_renewed else fixes.renew(facts))
    return None


def verify(chain: Chain, facts: Facts, now: datetime) -> Finding | None:
    """None if the API server accepts the chain."""
    if not facts.webhook.entry.is_verified:
        return None
    ruling = facts.bundle.rule_on(chain, now)
    if ruling.fault is None:
        return None
    if not ruling.refuses:
        return Finding(State.UNKNOWN, ruling.fault)
    if not (facts.webhook.entry.ca_bundle or facts.system_roots):
        cause = "the caBundle is blank, and this machine has no roots to try in its place"
        return Finding(State.UNKNOWN, Fault(Reason.UNVERIFIABLE, cause, "set SSL_CERT_FILE to a CA file"))
    return Finding(State.BROKEN, _why_refused(chain, facts, now))


def validity_of(chain: Chain, facts: Facts) -> Validity:
    return chain.paths_to(facts.bundle.cas).longest_lived or chain.own_validity


def _why_refused(chain: Chain, facts: Facts, now: datetime) -> Fault:
    info, host, paths = chain.info, facts.bundle.host, chain.paths_to(facts.bundle.cas)
    if chain.flaw:
        return chain.flaw
    if not chain.covers(host):
        names = ", ".join(info.names[:_NAMES_SHOWN]) + (" and more" if info.names[_NAMES_SHOWN:] else "")
        where = " in the Certificate's `dnsNames`" if facts.manager is Manager.CERT_MANAGER else ""
        return Fault(
            Reason.WRONG_NAMES, f"the leaf is for {names}, not {host}", f"issue it with that name{where}"
        )
    if info.not_after < now:
        return Fault(Reason.EXPIRED, f"the leaf expired at {rfc3339(info.not_after)}", fixes.renew(facts))
    if starts := [path.not_before for path in paths.found if now < path.not_before]:
        cause = f"the chain is not valid until {rfc3339(min(starts))}"
        return Fault(Reason.NOT_YET_VALID, cause, "correct its issuer's clock, and issue it again")
    if paths.found:
        cause = f"a CA above the leaf expired at {rfc3339(max(path.not_after for path in paths.found))}"
        return Fault(Reason.EXPIRED, cause, fixes.renew(facts))
    if paths.obstacle:
        return Fault(Reason.UNTRUSTED, paths.obstacle, "issue that again, or correct the caBundle")
    return _why_no_path(chain, facts, now)


def _why_no_path(chain: Chain, facts: Facts, now: datetime) -> Fault:
    bundle, ca_bundle, stored = facts.bundle, facts.webhook.entry.ca_bundle, facts.stored
    if not ca_bundle:
        cause = "the caBundle is blank, and no public CA signed the leaf"
        return Fault(Reason.BUNDLE_EMPTY, cause, fixes.inject(facts))
    if stored and Chain([*chain.certificates, *stored.certificates[1:], *stored.ca]).paths_to(
        bundle.cas
    ).valid_at(now):
        cause = "the server does not send the intermediate between its leaf and the caBundle's CA"
        return Fault(Reason.UNTRUSTED, cause, "serve the leaf and its intermediates from one file")
    fault = Fault(
        Reason.UNTRUSTED, f"the caBundle lacks the leaf's CA, {chain.info.issuer}", fixes.inject(facts)
    )
    if skipped := skipped_in(ca_bundle):
        return replace(fault, cause=f"{fault.cause} ({skipped})")
    if any(parse(ca).subject == chain.certificates[-1].issuer for ca in bundle.cas):
        return replace(fault, cause=f"{fault.cause}: it has one of that name, with another key")
    if len(chain.certificates) == 1 and not (chain.certificates[0].is_self_issued or stored):
        return replace(
            fault, remedy=f"{fault.remedy}; if that CA is an intermediate, have the server send it"
        )
    return fault


def _is_encoded_twice(ca_bundle: bytes) -> bool:
    try:
        pem.read(ca_bundle, "the caBundle", keys=False)
    except CertificateError as error:
        return error.reason is Reason.DOUBLE_BASE64
    return False
