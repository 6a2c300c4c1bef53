"""A target Secret's labels and annotations, and the config that they and its leaf show."""

import json
from collections.abc import Collection, Mapping

from cryptography import x509

from reloader.durations import format_duration
from reloader.issuer.config.definitions import Target
from reloader.issuer.stored import annotations
from reloader.kube.resources import Object
from reloader.pki.info import CertInfo
from reloader.pki.pair import STANDARD

IDENTITY_LABEL = "manager-identity"
#: The labels and annotations that ours took the place of, as JSON.
REPLACED_MARKS = "webhook-cert-reloader/replaced-marks"


def is_marked(item: Object | None) -> bool:
    """Whether it has our labels. library-go and Gardener each write only one of these two."""
    return bool(annotations.label(item, annotations.TYPE_LABEL) and annotations.label(item, IDENTITY_LABEL))


def write_target(
    item: Object | None,
    target: Target,
    identity: str,
    leaf: x509.Certificate,
    files: Mapping[str, bytes],
    notes: Mapping[str, str],
) -> Object:
    """The Secret with these values and annotations, marked as ours and as holding `leaf`."""
    labels = {
        "name": target.secret.name,
        "managed-by": "secrets-manager",
        IDENTITY_LABEL: identity,
        annotations.TYPE_LABEL: "target",
    }
    noted = {
        **annotations.certificate_annotations(leaf),
        annotations.HOSTNAMES: ",".join(sorted(set(CertInfo.of(leaf).names))) or None,
        annotations.USAGES: ",".join(target.usages) or None,
        annotations.CERT_CONFIG: annotations.cert_config(target.profile),
        annotations.REFRESH_PERIOD: format_duration(target.profile.refresh),
    }
    if item and not is_marked(item) and not annotations.annotation(item, REPLACED_MARKS):
        noted[REPLACED_MARKS] = _present_marks(item, labels=labels, annotations=noted)
    kind = annotations.TLS_TYPE if target.keys == STANDARD else annotations.OPAQUE_TYPE
    return annotations.amended_secret(
        item, target.secret, labels=labels, annotations={**noted, **notes}, files=files, type_if_new=kind
    )


def _present_marks(item: Object, **ours: Collection[str]) -> str | None:
    """What the item has under the names that we are about to write."""
    present = {
        field: {name: value for name, value in (item["metadata"].get(field) or {}).items() if name in names}
        for field, names in ours.items()
    }
    return json.dumps(present, sort_keys=True) if any(present.values()) else None
