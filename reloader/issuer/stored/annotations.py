"""The labels and annotations that library-go and CDI write, and how to put them on an object."""

import base64
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from cryptography import x509

from reloader.durations import format_duration, parse_duration
from reloader.issuer.config.definitions import Name, Profile
from reloader.kube.resources import Object
from reloader.pki.certificate import Certificate
from reloader.pki.info import rfc3339
from reloader.pki.pair import CERT, KEY

TYPE_LABEL = "auth.openshift.io/managed-certificate-type"
NOT_BEFORE = "auth.openshift.io/certificate-not-before"
NOT_AFTER = "auth.openshift.io/certificate-not-after"
ISSUER = "auth.openshift.io/certificate-issuer"
CERT_CONFIG = "operator.cdi.kubevirt.io/certConfig"
REFRESH_PERIOD = "certificates.openshift.io/refresh-period"
ABOUT_A_CERTIFICATE = NOT_BEFORE, NOT_AFTER, ISSUER, CERT_CONFIG, REFRESH_PERIOD
TLS_TYPE, OPAQUE_TYPE = "kubernetes.io/tls", "Opaque"

#: Changes to an object's labels, annotations or data. None removes a key.
Changes = Mapping[str, str | None]


def ignoring_damage() -> suppress:
    """Ignore whatever can go wrong in reading stored JSON that someone has edited."""
    return suppress(ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


def compact_json(**fields: object) -> str:
    return json.dumps(fields, separators=(",", ":"))


def cert_config(profile: Profile) -> str:
    """CDI compares this annotation as a string, so the order of the keys and the lack of spaces matter."""
    return compact_json(lifetime=format_duration(profile.lifetime), refresh=format_duration(profile.refresh))


@lru_cache
def profile_in(cert_config: str | None) -> Profile | None:
    with ignoring_damage():
        durations = json.loads(cert_config or "")
        profile = Profile(parse_duration(durations["lifetime"]), parse_duration(durations["refresh"]))
        return profile if profile.refresh else None
    return None


def profile_in_force(configured: Profile, cert_config: str | None) -> Profile:
    """Default durations apply from the next renewal. Until then, a certificate keeps its recorded ones."""
    recorded = profile_in(cert_config) if configured.is_default else None
    return replace(recorded, key=configured.key) if recorded else configured


def certificate_annotations(certificate: Certificate) -> dict[str, str]:
    issuer_names = certificate.as_x509.issuer.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    return {
        NOT_BEFORE: rfc3339(certificate.not_before),
        NOT_AFTER: rfc3339(certificate.not_after),
        ISSUER: next((str(each.value) for each in issuer_names), ""),
    }


def describe(item: Object | None, certificate: Certificate) -> bool:
    """Whether the object's annotations are about this certificate. `not-after` is CDI's to edit."""
    expected = certificate_annotations(certificate)
    return all(annotation(item, key) == value for key, value in expected.items() if key != NOT_AFTER)


def annotation(item: Object | None, key: str) -> str | None:
    value: str | None = (item["metadata"].get("annotations") or {}).get(key) if item else None
    return value


def label(item: Object | None, key: str) -> str | None:
    value: str | None = (item["metadata"].get("labels") or {}).get(key) if item else None
    return value


def new_object(name: Name, **fields: str) -> Object:
    return {"metadata": {"namespace": name.namespace, "name": name.name}, **fields}


def amended(item: Object, data: Changes, labels: Changes | None, annotations: Changes | None) -> Object:
    """Return the object with these changes, and everything else as it was."""
    metadata = _merged(_merged(item["metadata"], "labels", labels), "annotations", annotations)
    return _merged(item, "data", data) | {"metadata": metadata}


def amended_secret(
    item: Object,
    files: Mapping[str, bytes],
    *,
    labels: Changes | None = None,
    annotations: Changes | None = None,
) -> Object:
    """Return the Secret with these changes. An empty file removes its key."""
    data = {key: base64.b64encode(value).decode() or None for key, value in files.items()}
    if item.get("type") == TLS_TYPE:  # That type must have both keys, even if they are empty.
        data |= {key: "" for key in (CERT, KEY) if files.get(key) == b""}
    return amended(item, data, labels, annotations)


def is_same(one: Object, other: Object) -> bool:
    """Whether two objects have the same data, labels and annotations. An empty mapping equals none."""

    def written(item: Object) -> list[Object]:
        return [
            item.get("data") or {},
            *(item["metadata"].get(key) or {} for key in ("labels", "annotations")),
        ]

    return written(one) == written(other)


def _merged(parent: Object, field: str, changes: Changes | None) -> Object:
    if not changes:
        return parent
    values = {**(parent.get(field) or {}), **changes}
    return parent | {field: {key: value for key, value in values.items() if value is not None}}
