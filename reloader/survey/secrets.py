"""Find the serving pair in a Secret by its content, since each manager has its own names for the keys."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, product

from reloader.errors import CertificateError, Fault
from reloader.issuer.stored import annotations as recorded
from reloader.issuer.stored.backups import without_backups
from reloader.kube.resources import Object, key_of, secret_data
from reloader.pki import pem
from reloader.pki.cabundle import cas_in
from reloader.pki.certificate import Certificate
from reloader.pki.pair import CA, CERT, KEY, Pair, PartNames, read_pair
from reloader.survey.pods import Mount
from reloader.survey.webhooks import Writer, last_writer
from reloader.trust.chain import Chain

_MOST_PAIRINGS = 64


@dataclass(frozen=True, kw_only=True)
class Secret:
    """The public parts of a Secret that the pods use. No private key is kept."""

    #: The name is `namespace/name`.
    name: str
    mount: Mount
    #: It is None if the Secret was not read.
    exists: bool | None
    type: str = ""
    is_immutable: bool = False
    #: Each owner is `Kind/name`.
    owners: tuple[str, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    #: kubectl's last-applied annotation is left out, since it holds the data.
    annotations: Mapping[str, str] = field(default_factory=dict)
    #: The keys of our issuer's backups are left out.
    keys: tuple[str, ...] = ()
    #: These keys hold the pair and its CA, which make this chain.
    parts: PartNames | None = None
    chain: Chain | None = None
    #: This is the pair's leaf, or else a certificate that makes no pair with the key beside it.
    leaf: Certificate | None = None
    #: If there is a certificate and no pair, this says why.
    fault: Fault | None = None
    #: This field manager last wrote the pair's certificate.
    writer: Writer | None = None
    #: The API server would find these CAs under the CA's key. A private key there leaves this empty.
    cas: tuple[Certificate, ...] = ()
    #: Whether a CA's private key lies beside the pair, and whether that CA signed it.
    has_ca_key: bool = False
    has_issuing_ca_key: bool = False
    #: Whether it has our issuer's labels, and whether our annotations describe this very leaf.
    has_our_labels: bool = False
    has_our_leaf: bool = False

    @property
    def namespace(self) -> str:
        return self.name.partition("/")[0]


def read_secret(item: Object, mount: Mount) -> Secret:
    data, metadata = without_backups(secret_data(item)), item["metadata"]
    contents = {}
    for name in sorted(data, key=lambda name: (name not in (CERT, KEY, CA), name)):
        with suppress(CertificateError):
            contents[name] = pem.read(data[name], name)
    certificates = {name: found.certificates for name, found in contents.items() if found.certificates}
    keys = [name for name, found in contents.items() if found.keys]
    pairs, faults = _pairs(data, list(islice(product(certificates, keys), _MOST_PAIRINGS)))
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    has_our_labels = recorded.CERT_CONFIG in annotations and labels.get("managed-by") == "secrets-manager"

    about_the_pair: Object = {}
    if best := min(pairs, key=lambda names: _rank(names[0], pairs[names]), default=None):
        pair = pairs[best]
        ca = _key_of_ca({name: found for name, found in certificates.items() if name not in best}, pair.chain)
        signers = [other.leaf for other in pairs.values() if other.leaf.is_ca and other.leaf != pair.leaf]
        about_the_pair = {
            "parts": PartNames(*best, ca),
            "chain": Chain(pair.chain, certificates[ca] if ca else ()),
            "leaf": pair.leaf,
            "writer": last_writer(item, ["f:data", f"f:{best[0]}"]),
            "cas": cas_in(data[ca]) if ca and b"PRIVATE KEY" not in data[ca] and ca not in keys else (),
            "has_ca_key": bool(signers),
            "has_issuing_ca_key": any(pair.leaf.is_issued_by(signer) for signer in signers),
            "has_our_leaf": has_our_labels and recorded.describe(item, pair.leaf),
        }
    elif faults:
        leaves = [found[0] for found in certificates.values()]
        about_the_pair = {"fault": faults[0], "leaf": min(leaves, key=lambda leaf: leaf.is_ca, default=None)}
    return Secret(
        name=key_of(item),
        mount=mount,
        exists=True,
        type=item.get("type", ""),
        is_immutable=bool(item.get("immutable")),
        owners=tuple(f"{owner['kind']}/{owner['name']}" for owner in metadata.get("ownerReferences") or []),
        labels=labels,
        annotations={name: value for name, value in annotations.items() if "last-applied" not in name},
        keys=tuple(sorted(data)),
        has_our_labels=has_our_labels,
        **about_the_pair,
    )


def _pairs(
    data: Mapping[str, bytes], pairings: Sequence[tuple[str, str]]
) -> tuple[dict[tuple[str, str], Pair], list[Fault]]:
    """Try each certificate with each private key. Return the pairs, and why the rest are none."""
    pairs, faults = {}, []
    for cert, key in pairings or ([(CERT, KEY)] if data.get(CERT) and KEY in data else []):
        try:
            pairs[cert, key] = read_pair(data, PartNames(cert, key, None))
        except CertificateError as error:
            faults.append(error.fault)
    return pairs, faults


def _rank(cert_key: str, pair: Pair) -> tuple[bool, ...]:
    """Return a key that is lowest for the likeliest serving pair.

    OpenSSL marks a self-signed server's certificate as a CA, so a leaf is also told by its names. And such a
    leaf is often stored twice, once as its own CA, so that only the key's name tells the two apart.
    """
    return pair.leaf.is_ca, not pair.info.names, cert_key.lower().startswith("ca")


def _key_of_ca(others: Mapping[str, list[Certificate]], chain: Iterable[Certificate]) -> str | None:
    signers = (
        name for name, cas in others.items() if any(one.is_issued_by(ca) for one in chain for ca in cas)
    )
    return next(signers, CA if CA in others else None)


def serving_secret(secrets: Sequence[Secret], host: str, served: Iterable[Chain] = ()) -> Secret | None:
    """Return the Secret whose leaf a replica serves, or else one with a leaf for the host that is no CA."""
    shown = {chain.leaf for chain in served}
    in_service = [secret for secret in secrets if secret.leaf in shown]
    fitting = [one for one in secrets if one.leaf and not one.leaf.is_ca and one.leaf.covers(host)]
    # The Service may also select another workload's pod, which serves a pair of its own.
    return next(iter([one for one in in_service if one in fitting] + in_service + fitting), None)
