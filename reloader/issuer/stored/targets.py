"""A target Secret's labels and annotations, and the config that they and its leaf show."""

from collections.abc import Mapping

from cryptography import x509

from reloader.durations import format_duration
from reloader.issuer.config.definitions import Target
from reloader.issuer.stored import annotations
from reloader.kube.resources import Object
from reloader.pki.info import CertInfo
from reloader.pki.pair import STANDARD

IDENTITY_LABEL = "manager-identity"


def write_target(
    item: Object | None, target: Target, identity: str, leaf: x509.Certificate, files: Mapping[str, bytes]
) -> Object:
    """The Secret with these values, marked as ours and as holding `leaf`."""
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
    kind = annotations.TLS_TYPE if target.keys == STANDARD else annotations.OPAQUE_TYPE
    return annotations.amended_secret(
        item, target.secret, labels=labels, annotations=noted, files=files, type_if_new=kind
    )
