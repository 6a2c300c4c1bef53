"""A target Secret's labels and annotations, and the config that they and its leaf show."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress

from cryptography import x509

from reloader.durations import format_duration
from reloader.issuer.config.definitions import Name, Target
from reloader.issuer.stored import annotations, predecessor
from reloader.kube.resources import Object, is_label_value
from reloader.pki.info import CertInfo
from reloader.pki.pair import STANDARD

IDENTITY_LABEL = "manager-identity"
#: The labels and annotations that ours took the place of, as JSON.
REPLACED_MARKS = "webhook-cert-reloader/replaced-marks"
#: It marks the leaf of ours that a hand-back leaves in a target with no other way back.
LAST_LEAF = "webhook-cert-reloader/last-leaf"

_LABELS = ("name", "managed-by", IDENTITY_LABEL, annotations.TYPE_LABEL)
_ANNOTATIONS = (
    *annotations.ABOUT_A_CERTIFICATE,
    annotations.HOSTNAMES,
    annotations.USAGES,
    predecessor.ANNOTATION,
    REPLACED_MARKS,
    LAST_LEAF,
)


def is_marked(item: Object | None) -> bool:
    """Whether it has our labels. library-go and Gardener each write only one of these two."""
    return bool(annotations.label(item, annotations.TYPE_LABEL) and annotations.label(item, IDENTITY_LABEL))


def write_target(
    item: Object | None,
    target: Target,
    identity: str,
    leaf: x509.Certificate,
    files: Mapping[str, bytes],
    notes: Mapping[str, str | None],
) -> Object:
    """The Secret with these values and annotations, marked as ours and as holding `leaf`."""
    labels = {
        "name": target.secret.name if is_label_value(target.secret.name) else None,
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


def unmarked(item: Object, name: Name) -> Object:
    """The Secret with the labels and annotations that it had before ours."""
    if not is_marked(item):
        return item
    labels: dict[str, str | None] = dict.fromkeys(_LABELS)
    noted: dict[str, str | None] = dict.fromkeys(_ANNOTATIONS)
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        earlier = json.loads(annotations.annotation(item, REPLACED_MARKS) or "")
        labels |= {key: str(value) for key, value in earlier["labels"].items() if key in labels}
        noted |= {key: str(value) for key, value in earlier["annotations"].items() if key in noted}
    return annotations.amended_secret(item, name, labels=labels, annotations=noted, files={})


def _present_marks(item: Object, **ours: Collection[str]) -> str | None:
    """What the item has under the names that we are about to write."""
    present = {
        field: {name: value for name, value in (item["metadata"].get(field) or {}).items() if name in names}
        for field, names in ours.items()
    }
    return json.dumps(present, sort_keys=True) if any(present.values()) else None
