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
from reloader.pki.info import rfc3339
from reloader.pki.pair import CERT, KEY

TYPE_LABEL = "auth.openshift.io/managed-certificate-type"
NOT_BEFORE = "auth.openshift.io/certificate-not-before"
NOT_AFTER = "auth.openshift.io/certificate-not-after"
ISSUER = "auth.openshift.io/certificate-issuer"
HOSTNAMES = "auth.openshift.io/certificate-hostnames"
CERT_CONFIG = "operator.cdi.kubevirt.io/certConfig"
USAGES = "webhook-cert-reloader/usages"
TLS_TYPE, OPAQUE_TYPE = "kubernetes.io/tls", "Opaque"
REFRESH_PERIOD = "certificates.openshift.io/refresh-period"
ABOUT_A_CERTIFICATE = NOT_BEFORE, NOT_AFTER, ISSUER, CERT_CONFIG, REFRESH_PERIOD


def cert_config(profile: Profile) -> str:
    """CDI compares this as a string, so the order of the keys and the lack of spaces matter."""
    durations = {"lifetime": format_duration(profile.lifetime), "refresh": format_duration(profile.refresh)}
    return json.dumps(durations, separators=(",", ":"))


@lru_cache
def profile_in(cert_config: str | None) -> Profile | None:
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        durations = json.loads(cert_config or "")
        profile = Profile(parse_duration(durations["lifetime"]), parse_duration(durations["refresh"]))
        return profile if profile.refresh else None
    return None


def in_force(profile: Profile, recorded: str | None) -> Profile:
    """A default applies from the next renewal. Until then a certificate goes by what it was made under."""
    made_under = profile_in(recorded) if profile.is_default else None
    return replace(made_under, key=profile.key) if made_under else profile


def certificate_annotations(certificate: x509.Certificate) -> dict[str, str]:
    return {
        NOT_BEFORE: rfc3339(certificate.not_valid_before_utc),
        NOT_AFTER: rfc3339(certificate.not_valid_after_utc),
        ISSUER: common_name(certificate.issuer),
    }


def describe(item: Object | None, certificate: x509.Certificate) -> bool:
    """Whether library-go's annotations are about this very certificate. CDI edits `not-after`."""
    expected = certificate_annotations(certificate)
    return all(annotation(item, key) == value for key, value in expected.items() if key != NOT_AFTER)


def common_name(name: x509.Name) -> str:
    return next((str(each.value) for each in name.get_attributes_for_oid(x509.NameOID.COMMON_NAME)), "")


def annotation(item: Object | None, key: str) -> str | None:
    value: str | None = (item["metadata"].get("annotations") or {}).get(key) if item else None
    return value


def label(item: Object | None, key: str) -> str | None:
    value: str | None = (item["metadata"].get("labels") or {}).get(key) if item else None
    return value


def amended_secret(
    item: Object | None,
    name: Name,
    *,
    labels: Mapping[str, str | None],
    annotations: Mapping[str, str | None],
    files: Mapping[str, bytes],
    type_if_new: str = TLS_TYPE,
) -> Object:
    """The Secret with these values, and all else as it was. None, or an empty file, removes a key."""
    data = {key: base64.b64encode(value).decode() or None for key, value in files.items()}
    if item and item.get("type") == TLS_TYPE:  # That type must have both keys, even if they are empty.
        data |= {key: "" for key in (CERT, KEY) if files.get(key) == b""}
    return amended(item or blank(name) | {"type": type_if_new}, labels, annotations, data)


def is_same(one: Object, other: Object) -> bool:
    """In what we write. The API server leaves out a mapping that is empty."""

    def written(item: Object) -> list[Object]:
        return [
            item.get("data") or {},
            *(item["metadata"].get(key) or {} for key in ("labels", "annotations")),
        ]

    return written(one) == written(other)


def blank(name: Name) -> Object:
    return {"metadata": {"namespace": name.namespace, "name": name.name}}


def amended(
    item: Object,
    labels: Mapping[str, str | None],
    annotations: Mapping[str, str | None],
    data: Mapping[str, str | None],
) -> Object:
    metadata = _merged(_merged(item["metadata"], "labels", labels), "annotations", annotations)
    return _merged(item, "data", data) | {"metadata": metadata}


def _merged(parent: Object, field: str, changes: Mapping[str, str | None]) -> Object:
    values = {
        key: value for key, value in {**(parent.get(field) or {}), **changes}.items() if value is not None
    }
    return parent | {field: values} if changes else parent
