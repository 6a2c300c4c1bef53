"""What a bundle or an object's caBundles hold, and what they should. Pure."""

import base64
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from cryptography import x509

from reloader.errors import Reason
from reloader.issuer.config.definitions import BundleKey, Place
from reloader.issuer.decide.decision import Decision, IssuerReason
from reloader.issuer.stored import annotations
from reloader.issuer.stored.ca_state import CaState, ForeignCas, UnmanagedSecret
from reloader.kube.cabundles import Reference
from reloader.kube.resources import SECRETS, Object, secret_data
from reloader.pki.go.certificate import parse
from reloader.pki.go.pool import certificates_in


@dataclass(frozen=True)
class BundleObject:
    """A ConfigMap or Secret with a bundle, or an object with caBundles, as it was last read."""

    place: Place
    item: Object | None = None
    #: Why it cannot be read, if it cannot.
    unreadable: str = ""
    #: Why writes to it keep failing, or being undone, if they do.
    unwritable: str = ""

    @cached_property
    def values(self) -> list[bytes]:
        """Empty for an object that does not exist or calls no server. An absent bundle counts as blank."""
        if isinstance(self.place, Reference):
            return [entry.ca_bundle for entry in self.place.entries(self.item)] if self.item else []
        if self.place.resource is SECRETS:
            return [secret_data(self.item or {}).get(self.place.key, b"")]
        return [((self.item or {}).get("data") or {}).get(self.place.key, "").encode()]

    @property
    def version(self) -> str:
        """Changes whenever the bundle may have. A generation, where there is one, ignores the status."""
        metadata = self.item["metadata"] if self.item else {}
        return f"{metadata.get('uid')}/{metadata.get('generation') or metadata.get('resourceVersion')}"

    def holds(self, ca: x509.Certificate) -> bool:
        return not self.unreadable and all(parse(ca) in each for each in self._parsed)

    def unexpired(self, now: datetime) -> ForeignCas:
        found = (ca for each in self._parsed for ca in each if now < ca.not_after)
        return tuple(dict.fromkeys(found))

    @cached_property
    def _parsed(self) -> list[ForeignCas]:
        return [certificates_in(value) for value in dict.fromkeys(self.values)]

    def __str__(self) -> str:
        return str(self.place)


def decide(bundle: BundleObject, signer: CaState | UnmanagedSecret) -> Decision:
    if isinstance(signer, UnmanagedSecret):
        return Decision(Reason.WAITING, "it stays as it is until there is a signer")
    if not bundle.values:
        fault = "it has no place for a caBundle" if bundle.item else "it does not exist"
        return Decision(Reason.NOT_FOUND, f"{fault}; the CAs are injected when that changes")
    if isinstance(bundle.place, BundleKey) and b"PRIVATE KEY" in bundle.values[0]:
        message = f"its {bundle.place.key} holds a private key, and is left as it is; name another `key`"
        return Decision(IssuerReason.BLOCKED, message)
    wanted = signer.bundle_for(str(bundle))
    if not any(bundle.values):
        reason = Reason.EMPTY if bundle.item else Reason.MISSING
        return Decision(reason, "it holds no CA; writing the signer's", writes=True)
    if any(value != wanted for value in bundle.values):
        return Decision(IssuerReason.OUT_OF_DATE, "its CAs differ; writing the signer's", writes=True)
    if isinstance(bundle.place, BundleKey) and holding(bundle.place, bundle.item, wanted) != bundle.item:
        return Decision(IssuerReason.OUT_OF_DATE, "it lacks its label; adding it", writes=True)
    return Decision(Reason.UP_TO_DATE)


def holding(place: BundleKey, item: Object | None, wanted: bytes) -> Object:
    """The ConfigMap or Secret with this bundle, and all else as it was."""
    labels = {annotations.TYPE_LABEL: "ca-bundle"}
    if place.resource is SECRETS:
        files, opaque = {place.key: wanted}, annotations.OPAQUE_TYPE
        return annotations.amended_secret(
            item, place.name, labels=labels, annotations={}, files=files, type_if_new=opaque
        )
    return annotations.amended(
        item or annotations.blank(place.name), labels, {}, {place.key: wanted.decode()}
    )


def injection(reference: Reference, item: Object, wanted: bytes) -> list[Object]:
    """A JSON patch of the caBundles alone. It names webhooks by position, so it holds for one version."""
    version = item["metadata"]["resourceVersion"]
    value = base64.b64encode(wanted).decode()
    return [{"op": "replace", "path": "/metadata/resourceVersion", "value": version}] + [
        {"op": "add", "path": f"{entry.pointer}/caBundle", "value": value}
        for entry in reference.entries(item)
        if entry.ca_bundle != wanted
    ]
