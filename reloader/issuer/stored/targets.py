"""Read a target Secret's certificates, and write or remove our labels and annotations."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from reloader.durations import format_duration
from reloader.errors import CertificateError, Fault
from reloader.issuer.config.definitions import Target
from reloader.issuer.stored import annotations
from reloader.issuer.stored.annotations import Changes, amended_secret, annotation, label
from reloader.issuer.stored.pem_values import readable_certificates
from reloader.issuer.stored.records import PREVIOUS_CONFIG, tag
from reloader.kube.resources import Object, is_label_value
from reloader.pki.certificate import Certificate
from reloader.pki.info import CertInfo
from reloader.pki.pair import MAX_CHAIN, STANDARD, Pair, PartNames, read_pair

IDENTITY_LABEL = "manager-identity"
HOSTNAMES = "auth.openshift.io/certificate-hostnames"
USAGES = "webhook-cert-reloader/usages"
#: This holds the labels and annotations that ours overwrote, as JSON.
REPLACED_METADATA = "webhook-cert-reloader/replaced-marks"
#: This marks the leaf of ours that a hand-back leaves in a target with no backup to restore.
LAST_LEAF = "webhook-cert-reloader/last-leaf"

_LABELS = ("name", "managed-by", IDENTITY_LABEL, annotations.TYPE_LABEL)
_ANNOTATIONS = (
    *annotations.ABOUT_A_CERTIFICATE,
    HOSTNAMES,
    USAGES,
    PREVIOUS_CONFIG,
    REPLACED_METADATA,
    LAST_LEAF,
)


@dataclass(frozen=True)
class TargetData:
    """The values of a target, or of one of its backups. A leaf may be in service with its key damaged."""

    keys: PartNames
    values: Mapping[str, bytes]
    _chains_to: dict[Certificate, bool] = field(default_factory=dict, compare=False)

    @cached_property
    def pair(self) -> Pair | Fault:
        try:
            return read_pair(self.values, replace(self.keys, ca=None))
        except CertificateError as error:
            return error.fault

    @property
    def pair_files(self) -> dict[str, bytes]:
        return {name: self.values.get(name, b"") for name in (self.keys.cert, self.keys.key)}

    @property
    def ca_file(self) -> bytes:
        return self.values.get(self.keys.ca or "", b"")

    @cached_property
    def chain(self) -> list[Certificate]:
        return readable_certificates(self.values.get(self.keys.cert, b""))

    @cached_property
    def cas(self) -> list[Certificate]:
        return readable_certificates(self.ca_file)

    @cached_property
    def leaf(self) -> Certificate | None:
        # OpenSSL marks a server's self-signed certificate CA:TRUE too, but that one has names.
        return next((one for one in self.chain if one.extensions.names or not one.is_ca), None)

    @cached_property
    def anchor(self) -> Certificate | None:
        """A caBundle needs this to trust the leaf. It is the leaf's CA if that is here, or else the leaf."""
        return self.leaf and next(filter(self.leaf.is_issued_by, self.chain + self.cas), self.leaf)

    @property
    def issuer(self) -> str:
        """This tag tells the leaves of two CAs apart, even if the CAs have the same name."""
        return tag(self.leaf.issuer + (self.leaf.extensions.authority_key_id or b"")) if self.leaf else ""

    def chains_to(self, ca: Certificate) -> bool:
        """Whether a trust store with this CA would trust the leaf, dates and names aside."""
        if ca not in self._chains_to:
            self._chains_to[ca] = any(each == ca or each.is_issued_by(ca) for each in self._path)
        return self._chains_to[ca]

    def is_signed_by(self, ca: Certificate) -> bool:
        return bool(self.leaf and self.leaf != ca and self.leaf.issuer == ca.subject and self.chains_to(ca))

    @cached_property
    def _path(self) -> list[Certificate]:
        """The leaf comes first, and then those certificates of the chain that are above it."""
        path = [self.leaf] if self.leaf else []
        for child in path:
            path += [each for each in self.chain[:MAX_CHAIN] if each not in path and child.is_issued_by(each)]
        return path


def has_our_labels(item: Object | None) -> bool:
    """library-go and Gardener each write only one of these two labels."""
    return bool(label(item, annotations.TYPE_LABEL) and label(item, IDENTITY_LABEL))


def write_target(
    item: Object | None,
    target: Target,
    identity: str,
    leaf: Certificate,
    files: Mapping[str, bytes],
    more_annotations: Changes,
) -> Object:
    """Return the Secret with these values, our labels, and annotations that describe `leaf`."""
    labels = {
        "name": target.secret.name if is_label_value(target.secret.name) else None,
        "managed-by": "secrets-manager",
        IDENTITY_LABEL: identity,
        annotations.TYPE_LABEL: "target",
    }
    changes = {
        **annotations.certificate_annotations(leaf),
        HOSTNAMES: ",".join(sorted(set(CertInfo.of(leaf).names))) or None,
        USAGES: ",".join(target.usages) or None,
        annotations.CERT_CONFIG: annotations.cert_config(target.profile),
        annotations.REFRESH_PERIOD: format_duration(target.profile.refresh),
    }
    if item is None:
        kind = annotations.TLS_TYPE if target.keys == STANDARD else annotations.OPAQUE_TYPE
        item = annotations.new_object(target.secret, type=kind)
    elif not (has_our_labels(item) or annotation(item, REPLACED_METADATA)):
        changes[REPLACED_METADATA] = _overwritten(item, labels=labels, annotations=changes)
    return amended_secret(item, files, labels=labels, annotations={**changes, **more_annotations})


def without_our_labels(item: Object) -> Object:
    """Return the Secret with the labels and annotations that it had before ours."""
    if not has_our_labels(item):
        return item
    labels: dict[str, str | None] = dict.fromkeys(_LABELS)
    changes: dict[str, str | None] = dict.fromkeys(_ANNOTATIONS)
    with annotations.ignoring_damage():
        earlier = json.loads(annotation(item, REPLACED_METADATA) or "")
        labels |= {key: str(value) for key, value in earlier["labels"].items() if key in labels}
        changes |= {key: str(value) for key, value in earlier["annotations"].items() if key in changes}
    return amended_secret(item, {}, labels=labels, annotations=changes)


def _overwritten(item: Object, **ours: Collection[str]) -> str | None:
    found = {
        part: {name: value for name, value in (item["metadata"].get(part) or {}).items() if name in names}
        for part, names in ours.items()
    }
    return json.dumps(found, sort_keys=True) if any(found.values()) else None
