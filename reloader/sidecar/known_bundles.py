"""The last known caBundles of one object, which outlast a short absence. This module is pure.

An entry whose CAs go missing keeps them until the API server says so again, `GRACE` later. So time alone
never takes a CA away, and neither does an outage, nor the loss of our credentials or of all our rights.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Self

from reloader.errors import Fault, Reason
from reloader.kube.cabundles import Entry, Reference
from reloader.pki.cabundle import cas_in, skipped_in
from reloader.pki.certificate import Certificate
from reloader.sidecar.setting_names import setting
from reloader.trust.bundle import Bundle, covered_by
from reloader.trust.chain import Chain

#: This outlasts a GitOps tool's re-creation of an object. It is short, since a deletion may be meant.
GRACE = timedelta(seconds=5)
#: An outage is reported once it has lasted longer than an API server's restart.
LONG_OUTAGE = timedelta(seconds=30)

#: A webhook's name and host. An entry that changes either is a new one.
_Key = tuple[str, str]


@dataclass(frozen=True)
class KnownBundles:
    #: The object, as `KIND/NAME`.
    where: str
    #: Whether a search found it. Such an object is no fault if it goes away or has never had a CA.
    is_found: bool = False
    has_answered: bool = False
    bundles: Mapping[_Key, Bundle] = field(default_factory=dict)
    #: The entries that still go by CAs which have gone missing, and since when.
    missing_since: Mapping[_Key, datetime] = field(default_factory=dict)
    #: Why the latest answer did not show the object.
    absence: Fault | None = None
    #: Since when the API server has told us nothing about the object, and why.
    outage: tuple[datetime, Fault] | None = None
    #: When an outage gave way to a 403, for an object that has had no other answer.
    forbidden_since: datetime | None = None

    def saw(self, entries: Sequence[Entry], now: datetime, new_cas_settle_at: datetime) -> Self:
        """Take an answer that shows the object with these entries."""
        values = {entry.ca_bundle for entry in entries}
        read = {value: (cas_in(value), skipped_in(value)) for value in values}
        bundles, missing = {}, {}
        for entry in entries:
            key = entry.name, entry.host
            found, skipped = read[entry.ca_bundle]
            bundle = partial(Bundle, self.where, entry.host, name=entry.name, calls_url=not entry.service)
            if found:
                known = self._settled_at(key)
                settled_at = {ca: min(known.get(ca, new_cas_settle_at), new_cas_settle_at) for ca in found}
                bundles[key] = bundle(settled_at, skipped=skipped)
            elif self._is_in_grace(key, now):
                bundles[key], missing[key] = self.bundles[key], self.missing_since.get(key, now)
            else:
                bundles[key] = bundle({}, self._why_empty(key, entry))
        return self._answered(bundles, missing)

    def failed(self, fault: Fault, now: datetime, *, can_read_secrets: bool) -> Self:
        """Take a failure to read the object.

        A 401 says nothing about the object. Nor does a 403 while the Secrets cannot be read either: then our
        account has lost all its rights.
        """
        if fault.reason is Reason.NOT_FOUND:
            return self._missed(fault, now)
        if fault.reason is Reason.FORBIDDEN and can_read_secrets:
            return self._forbidden(fault, now)
        # The grace starts afresh afterwards: an API server that is starting may refuse us for a moment.
        since = self.outage[0] if self.outage else now
        return replace(self, outage=(since, fault), missing_since={}, forbidden_since=None)

    def blindness(self, published: Sequence[Chain], now: datetime) -> Fault | None:
        """Return why the object does not protect the `published` chains, or None if it does."""
        if self.outage and now - self.outage[0] >= LONG_OUTAGE:
            return self.outage[1]
        if self.is_found and (self.bundles or (self.absence and self.absence.reason is Reason.NOT_FOUND)):
            return None
        if not self.bundles:
            return self.absence
        ours = [bundle for chain in published for bundle in covered_by(chain, self.bundles.values())]
        if published and not ours:
            cause = f"{self.where} calls no host that the published leaf covers"
            remedy = f"issue the leaf with its host, or correct {setting('trust')}"
            return Fault(Reason.WRONG_NAMES, cause, remedy)
        if not any(bundle.cas for bundle in ours or self.bundles.values()):
            remedy = f"add the CA, or take the object out of {setting('trust')} if a public CA signs"
            return Fault(Reason.BUNDLE_EMPTY, f"the caBundle of {self.where} holds no CA", remedy)
        return None

    def _forbidden(self, fault: Fault, now: datetime) -> Self:
        # Rights come back one by one, so a first answer that follows an outage gets the grace too.
        if not self.has_answered and (self.outage or self.forbidden_since):
            since = self.forbidden_since or now
            if now - since < GRACE:
                return replace(self, outage=None, forbidden_since=since)
        return self._missed(fault, now)

    def _missed(self, fault: Fault, now: datetime) -> Self:
        """Take an answer that the object is gone, or that we may not read it."""
        kept = {key: bundle for key, bundle in self.bundles.items() if self._is_in_grace(key, now)}
        missing = {key: self.missing_since.get(key, now) for key in kept}
        return replace(self._answered(kept, missing), absence=fault)

    def _answered(self, bundles: Mapping[_Key, Bundle], missing: Mapping[_Key, datetime]) -> Self:
        return type(self)(
            self.where, self.is_found, has_answered=True, bundles=bundles, missing_since=missing
        )

    def _is_in_grace(self, key: _Key, now: datetime) -> bool:
        had_cas = key in self.bundles and bool(self.bundles[key].cas)
        return had_cas and now - self.missing_since.get(key, now) < GRACE

    def _settled_at(self, key: _Key) -> Mapping[Certificate, datetime]:
        """Return when the entry's CAs settle. A new or renamed webhook goes by another of the same host."""
        if key in self.bundles:
            return self.bundles[key].settled_at
        _, host = key
        siblings = (bundle for bundle in self.bundles.values() if bundle.host == host and bundle.cas)
        return next((bundle.settled_at for bundle in siblings), {})

    def _why_empty(self, key: _Key, entry: Entry) -> Fault | None:
        before = self.bundles.get(key)
        has_had_cas = before is not None and bool(before.cas or before.fault)
        if entry.ca_bundle and (has_had_cas or not self.is_found):
            cause = f"the caBundle of {self.where} holds no CA ({skipped_in(entry.ca_bundle)})"
            return Fault(Reason.BUNDLE_EMPTY, cause, "put the CA's PEM there, base64-encoded once")
        if has_had_cas:
            remedy = "put the CA back, or restart the pod if a public CA signs now"
            return Fault(Reason.BUNDLE_EMPTY, f"the caBundle of {self.where} has gone blank", remedy)
        return None


def not_found(reference: Reference) -> Fault:
    remedy = f"create it, or correct {setting('trust')}"
    return Fault(Reason.NOT_FOUND, f"{reference} does not exist", remedy)
