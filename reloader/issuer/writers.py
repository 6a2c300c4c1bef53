"""Name the writer that undid our write, from an object's `managedFields`."""

import json
from collections.abc import Collection

from reloader.issuer.config.definitions import BundleKey, ObjectKey
from reloader.issuer.rules.cluster_objects import BundleObject, TargetObject
from reloader.issuer.rules.snapshot import Snapshot
from reloader.issuer.stored import ca_names
from reloader.issuer.stored.signer_secret import STATE
from reloader.kube.resources import Object
from reloader.pki.pair import CERT, KEY

#: The API server names a manager after the User-Agent.
OUR_MANAGER = "webhook-cert-reloader"


def other_writer(snapshot: Snapshot, address: ObjectKey, item: Object) -> str:
    """Name the other writer that last changed our fields in `item`, or return "" if that is unknown."""
    entries = [entry for entry in item["metadata"].get("managedFields") or [] if not entry.get("subresource")]
    entries.sort(key=lambda entry: entry.get("time") or "", reverse=True)
    others = [entry for entry in entries if entry.get("manager") != OUR_MANAGER]
    fields = _our_fields(snapshot, address)
    latest = next((entry for entry in entries if _owns_any(entry, fields)), None)
    if latest and latest.get("manager") == OUR_MANAGER and (signer := _other_signer(snapshot, address)):
        return f"the issuer of the signer {signer}"
    if owner := next((entry for entry in others if _owns_any(entry, fields)), None):
        return str(owner.get("manager"))
    # A writer that only removes a field comes to own nothing, and so leaves no trace.
    return f"perhaps {others[0].get('manager')}, its latest" if others else ""


def _other_signer(snapshot: Snapshot, address: ObjectKey) -> str | None:
    """All our issuers write under one name, but each CA is named after its signer."""
    found = snapshot[address]
    cas = found.cas if isinstance(found, BundleObject | TargetObject) else ()
    others = (ca for ca in cas if not ca_names.is_generated_for(snapshot.definition.signer, ca))
    return next(filter(None, map(ca_names.signer_of, others)), None)


def _our_fields(snapshot: Snapshot, address: ObjectKey) -> list[str]:
    if address in snapshot.targets:
        return snapshot.targets[address].spec.key_names
    if address in snapshot.bundles:
        place = snapshot.bundles[address].place
        return [place.key if isinstance(place, BundleKey) else "caBundle"]
    return [CERT, KEY, STATE]


def _owns_any(entry: Object, fields: Collection[str]) -> bool:
    owned = json.dumps(entry.get("fieldsV1"))
    return any(f'"f:{field}"' in owned for field in fields)
