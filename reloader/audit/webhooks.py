"""What an object says about each server that the API server calls. It is small, and the object may not be."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from reloader.kube.cabundles import API_SERVICES, CRDS, Entry, Reference
from reloader.kube.resources import Object

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_DEPLOYERS = ("helm", "argocd", "kustomize-controller", "kubectl", "terraform")


@dataclass(frozen=True)
class Writer:
    """The owner of a caBundle in `managedFields`."""

    name: str
    #: Its latest write to the object, which may have been to another field.
    time: str | None = None

    @property
    def applies_manifests(self) -> bool:
        return self.name.lower().startswith(_DEPLOYERS) and self.name not in ("kubectl-edit", "kubectl-patch")


@dataclass(frozen=True, kw_only=True)
class Webhook:
    """An admission webhook, a CRD's conversion webhook, or a remote APIService."""

    reference: Reference
    entry: Entry
    #: `Fail` or `Ignore`. A conversion or an APIService cannot be skipped, so those are `Fail`.
    failure_policy: str = "Fail"
    #: False with no rules, or in a CRD that has one version.
    is_called: bool = True
    writer: Writer | None = None
    annotations: Mapping[str, str] = field(default_factory=dict)
    #: An admission webhook's `rules`, selectors and `matchConditions`.
    scope: Object = field(default_factory=dict)
    #: The API server's own words, if it has marked this APIService as not Available.
    unavailable: str | None = None


def webhooks_in(reference: Reference, item: Object) -> list[Webhook]:
    return [_webhook(reference, item, entry) for entry in reference.calls(item)]


def _webhook(reference: Reference, item: Object, entry: Entry) -> Webhook:
    annotations = item["metadata"].get("annotations") or {}
    path = [f"f:{step}" for step in entry.pointer.split("/")[1:]]
    particulars: Object
    if reference.resource is API_SERVICES:
        particulars = {"unavailable": _why_unavailable(item)}
    elif reference.resource is CRDS:
        particulars = {"is_called": len(_versions_in_use(item)) > 1}
    else:
        hook = item["webhooks"][int(entry.pointer.split("/")[2])]
        path[1] = "k:" + json.dumps({"name": entry.name}, separators=(",", ":"))
        scope = ("rules", "namespaceSelector", "objectSelector", "matchConditions")
        particulars = {
            "failure_policy": hook.get("failurePolicy", "Fail"),
            "is_called": bool(hook.get("rules")),
            "scope": {name: hook[name] for name in scope if hook.get(name)},
        }
    return Webhook(
        reference=reference,
        entry=entry,
        writer=_last_writer(item, [*path, "f:caBundle"]),
        annotations={name: value for name, value in annotations.items() if name != _LAST_APPLIED},
        **particulars,
    )


def _versions_in_use(crd: Object) -> set[str]:
    versions = {each["name"] for each in crd["spec"]["versions"] if each["served"] or each["storage"]}
    return versions | set((crd.get("status") or {}).get("storedVersions") or [])


def _why_unavailable(api_service: Object) -> str | None:
    for each in (api_service.get("status") or {}).get("conditions") or []:
        if each["type"] == "Available" and each["status"] == "False":
            return str(each.get("message") or each.get("reason") or "it gives no reason")
    return None


def _last_writer(item: Object, path: list[str]) -> Writer | None:
    """Several own the field if they applied the same value."""
    owners = []
    for each in item["metadata"].get("managedFields") or []:
        fields = each.get("fieldsV1")
        for step in path:
            fields = fields.get(step) if isinstance(fields, dict) else None
        if fields is not None:
            owners.append(Writer(each.get("manager", "unknown"), each.get("time")))
    return max(owners, key=lambda each: each.time or "", default=None)
