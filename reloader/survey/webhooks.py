"""Read the webhooks out of an object, and index a cluster's webhooks by the server that they call."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

from reloader.kube.cabundles import API_SERVICES, Entry, Reference, ServicePort
from reloader.kube.resources import Object, is_object_name
from reloader.pki.cabundle import cas_in
from reloader.survey.call_counts import CONVERSION, CounterKey

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_DEPLOYERS = ("helm", "argocd", "kustomize-controller", "kubectl", "terraform")
_SCOPE = ("rules", "namespaceSelector", "objectSelector", "matchConditions")
_API_SERVER = ServicePort("default", "kubernetes", 443)
_T = TypeVar("_T")


@dataclass(frozen=True)
class Writer:
    """A writer is the owner of a field in `managedFields`."""

    name: str
    #: Its latest write to the object may have been to another field.
    time: str | None = None

    @property
    def wrote_at(self) -> datetime | None:
        return datetime.fromisoformat(self.time) if self.time else None

    @property
    def applies_manifests(self) -> bool:
        return self.name.lower().startswith(_DEPLOYERS) and self.name not in ("kubectl-edit", "kubectl-patch")


@dataclass(frozen=True, kw_only=True)
class Webhook:
    """An admission webhook, a CRD's conversion webhook, or a remote APIService."""

    reference: Reference
    entry: Entry
    #: A conversion or an APIService cannot be skipped, so their policy is `Fail`.
    failure_policy: str = "Fail"
    #: If its object gives the API server nothing to call it for, this says why. `why_idle` knows more.
    idle: str | None = None
    writer: Writer | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    #: This holds an admission webhook's `rules`, selectors and `matchConditions`.
    scope: Object = field(default_factory=dict)
    #: Its object has this many entries.
    entries: int = 1
    #: This is the API server's message, if it has marked the object as not Available or not Established.
    condition_error: str | None = None
    #: Whether the API server has marked this APIService as Available. That check verifies no certificate.
    is_available: bool = False

    @property
    def key(self) -> Hashable:
        return self.reference, self.entry.pointer

    @property
    def counter_key(self) -> CounterKey | None:
        kind = self.reference.kind
        if kind.admission_type:
            return kind.admission_type, self.entry.name
        return None if kind.is_aggregated else (CONVERSION, self.reference.name)

    @property
    def calls_api_server(self) -> bool:
        """Whether the API server calls itself, which it does with credentials and a CA of its own."""
        return self.entry.service == _API_SERVER and not self.reference.kind.is_aggregated

    @property
    def relay(self) -> Reference | None:
        """Return the APIService that the API server passes a call to itself on to."""
        found = re.match(r"/apis/([^/]+)/([^/]+)", self.entry.path) if self.calls_api_server else None
        name = f"{found[2]}.{found[1]}" if found else ""
        return Reference(API_SERVICES, name) if is_object_name(name) else None


def webhooks_in(reference: Reference, item: Object) -> list[Webhook]:
    entries = reference.calls(item)
    return [_webhook(reference, item, entry, len(entries)) for entry in entries]


def _webhook(reference: Reference, item: Object, entry: Entry, entries: int) -> Webhook:
    kind, annotations = reference.kind, item["metadata"].get("annotations") or {}
    path = [f"f:{step}" for step in entry.pointer.split("/")[1:]]
    conditions = {one["type"]: one for one in (item.get("status") or {}).get("conditions") or []}
    condition = conditions.get(kind.condition, {})
    condition_error = _condition_error(condition)
    particulars: Object
    if kind.admission_type:
        hook = item["webhooks"][int(entry.pointer.split("/")[2])]
        path[1] = "k:" + json.dumps({"name": entry.name}, separators=(",", ":"))
        particulars = {
            "failure_policy": hook.get("failurePolicy", "Fail"),
            "idle": None if hook.get("rules") else "it has no rules",
            "scope": {name: hook[name] for name in _SCOPE if hook.get(name)},
        }
    elif kind.is_aggregated:
        particulars = {"is_available": condition.get("status") == "True"}
    else:
        is_in_the_way = condition_error or _converts(item) or _is_placeholder(entry.ca_bundle)
        particulars = {"idle": None if is_in_the_way else "it has only one version"}
    return Webhook(
        reference=reference,
        entry=entry,
        writer=last_writer(item, [*path, "f:caBundle"]),
        labels=item["metadata"].get("labels") or {},
        annotations={name: value for name, value in annotations.items() if name != _LAST_APPLIED},
        entries=entries,
        condition_error=condition_error,
        **particulars,
    )


def _converts(crd: Object) -> bool:
    versions = {one["name"] for one in crd["spec"]["versions"] if one["served"] or one["storage"]}
    return len(versions | set((crd.get("status") or {}).get("storedVersions") or [])) > 1


def _is_placeholder(ca_bundle: bytes) -> bool:
    """A caBundle with no CA makes a CRD unusable. Before Kubernetes 1.31, no condition says so."""
    return bool(ca_bundle) and not cas_in(ca_bundle)


def _condition_error(condition: Object) -> str | None:
    """Return a false condition's message. `Installing` is ignored, since every new CRD has it briefly."""
    if condition.get("status") != "False" or condition.get("reason") == "Installing":
        return None
    return str(condition.get("message") or condition.get("reason") or "it gives no reason")


def last_writer(item: Object, path: list[str]) -> Writer | None:
    """Return the latest owner of a field. It has several if they applied the same value."""
    owners = []
    for record in item["metadata"].get("managedFields") or []:
        fields = record.get("fieldsV1")
        for step in path:
            fields = fields.get(step) if isinstance(fields, dict) else None
        if fields is not None:
            owners.append(Writer(record.get("manager", "unknown"), record.get("time")))
    return max(owners, key=lambda owner: owner.time or "", default=None)


class WebhookIndex:
    def __init__(self, webhooks: Iterable[Webhook] = (), *, is_complete: bool = False) -> None:
        #: Whether all four kinds were listed.
        self.is_complete = is_complete
        self.objects: set[Reference] = set()
        self.by_host: dict[str, list[Webhook]] = defaultdict(list)
        self._alike: dict[Hashable, list[Webhook]] = defaultdict(list)
        self._results: dict[Hashable, Any] = {}
        for webhook in {one.key: one for one in webhooks}.values():
            self.objects.add(webhook.reference)
            self.by_host[webhook.entry.host].append(webhook)
            self._alike[fault_key(webhook.entry)].append(webhook)

    def alike(self, entry: Entry) -> list[Webhook]:
        """Return the webhooks that call the same port with the same caBundle, and so have the same faults."""
        return self._alike[fault_key(entry)]

    def once(self, key: Hashable, work: Callable[[], _T]) -> _T:
        """Run `work` once for each key. One server can have thousands of webhooks that need its result."""
        if key not in self._results:
            self._results[key] = work()
        result: _T = self._results[key]
        return result


def fault_key(entry: Entry) -> Hashable:
    return entry.host, entry.port, entry.ca_bundle, entry.is_verified, entry.service
