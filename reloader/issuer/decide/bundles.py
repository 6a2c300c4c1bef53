"""What a bundle or an object's caBundles should hold. Pure."""

import base64
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from reloader.errors import Reason
from reloader.issuer.config.definitions import BundleKey, Name
from reloader.issuer.decide.decision import IMMUTABLE, Decision, IssuerReason
from reloader.issuer.decide.inherit import to_inherit
from reloader.issuer.decide.observed import BundleObject, TargetObject
from reloader.issuer.stored import annotations
from reloader.issuer.stored.ca_state import CaState, UnmanagedSecret
from reloader.kube.cabundles import API_SERVICES, CRDS, Reference
from reloader.kube.resources import SECRETS, Object
from reloader.pki.go.pool import certificates_in


@dataclass(frozen=True, kw_only=True)
class Facts:
    bundle: BundleObject
    signer_name: Name
    signer: CaState | UnmanagedSecret
    targets: Collection[TargetObject] = ()


@dataclass(frozen=True)
class BundleDecision(Decision):
    #: What each of its slots should hold.
    wanted: bytes = b""


def decide(facts: Facts, now: datetime) -> BundleDecision:
    bundle, signer, place = facts.bundle, facts.signer, facts.bundle.place
    if not bundle.slots:
        return BundleDecision(Reason.NOT_FOUND, _why_no_slot(bundle), warns=True)
    if isinstance(place, BundleKey) and b"PRIVATE KEY" in bundle.values[0]:
        message = f"its {place.key} holds a private key, and is left as it is; name another `key`"
        return BundleDecision(IssuerReason.BLOCKED, message)
    if isinstance(signer, UnmanagedSecret):
        return BundleDecision(Reason.WAITING, "it stays as it is until there is a signer")
    # An external signer records nothing, so there the bundle itself remembers them until they expire.
    others = to_inherit(bundle, facts.signer_name, signer, facts.targets, now)
    if others and not signer.is_external:
        return BundleDecision(Reason.WAITING, "it stays as it is until the signer has recorded its CAs")
    wanted = signer.bundle_for(str(bundle), others)

    def write(reason: Reason | IssuerReason, message: str, *, is_urgent: bool = False) -> BundleDecision:
        return BundleDecision(reason, message, writes=True, is_urgent=is_urgent, wanted=wanted)

    if all(value == wanted for value in bundle.values):
        if isinstance(place, BundleKey) and holding(place, bundle.item, wanted) != bundle.item:
            return write(IssuerReason.OUT_OF_DATE, "it lacks its label; adding it")
        expiry = min((ca.not_after for ca in others), default=None)
        return BundleDecision(Reason.UP_TO_DATE, look_again=expiry, wanted=wanted)
    if isinstance(place, BundleKey) and (bundle.item or {}).get("immutable"):
        return BundleDecision(IssuerReason.BLOCKED, IMMUTABLE)
    if not any(bundle.values):
        note = ", in place of the API server's system roots" if isinstance(place, Reference) else ""
        reason = Reason.EMPTY if bundle.item else Reason.MISSING
        return write(reason, f"it holds no CA; writing the signer's{note}", is_urgent=True)
    is_urgent = not all(map(bundle.holds, certificates_in(wanted)))
    return write(IssuerReason.OUT_OF_DATE, "its CAs differ; writing the signer's", is_urgent=is_urgent)


def _why_no_slot(bundle: BundleObject) -> str:
    if bundle.item is None:
        return "it does not exist; check its name under `inject`. The CAs are injected if it appears"
    if bundle.place.resource is CRDS:
        cause = "it has no conversion webhook"
    elif bundle.place.resource is not API_SERVICES:
        cause = "it lists no webhooks"
    elif bundle.item["spec"].get("service"):
        cause = "it sets insecureSkipTLSVerify"
    else:
        cause = "it names no Service"
    return f"{cause}, so it cannot hold a caBundle; the CAs are injected when that changes"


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
