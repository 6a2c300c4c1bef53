"""Find the serving pair in a Secret by its content, since each manager has its own names for the keys."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, product

from reloader.audit.pods import Mount
from reloader.errors import CertificateError, Fault
from reloader.kube.resources import Object, key_of, secret_data
from reloader.pki import pem
from reloader.pki.go.certificate import AnyCertificate, Parsed
from reloader.pki.info import is_ca
from reloader.pki.pair import CA, CERT, KEY, Pair, PartNames, issued_by, read_pair
from reloader.trust.chain import Chain

_MOST_PAIRINGS = 64


@dataclass(frozen=True, kw_only=True)
class Secret:
    """What is public about a Secret that the pods use. No private key is kept."""

    #: As `namespace/name`.
    name: str
    mount: Mount
    #: None if we may not read it.
    exists: bool | None
    type: str = ""
    is_immutable: bool = False
    #: As `Kind/name`. It is deleted with them.
    owners: tuple[str, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    #: Without kubectl's copy of what was applied, which holds the data.
    annotations: Mapping[str, str] = field(default_factory=dict)
    #: The names of all its keys.
    keys: tuple[str, ...] = ()
    #: Which of them hold the pair and its CA, and that chain. None if none do.
    parts: PartNames | None = None
    chain: Chain | None = None
    #: Why its certificate and its private key make no pair.
    fault: Fault | None = None
    #: A CA's key lies beside the pair.
    has_ca_key: bool = False


def read_secret(item: Object, mount: Mount) -> Secret:
    data, metadata = secret_data(item), item["metadata"]
    contents = {}
    for name in sorted(data, key=lambda name: (name not in (CERT, KEY, CA), name)):
        with suppress(CertificateError):
            contents[name] = pem.read(data[name], name)
    certificates = {name: each.certificates for name, each in contents.items() if each.certificates}
    keys = [name for name, each in contents.items() if each.keys]
    pairings = list(islice(product(certificates, keys), _MOST_PAIRINGS))
    pairs, faults = {}, []
    for cert, key in pairings or ([(CERT, KEY)] if data.get(CERT) and KEY in data else []):
        try:
            pairs[cert, key] = read_pair(data, PartNames(cert, key, None))
        except CertificateError as error:
            faults.append(error.fault)
    best = min(pairs, key=lambda each: _rank(each[0], pairs[each]), default=None)
    parts = chain = None
    if best:
        pair = pairs[best]
        ca = _key_of_ca({name: each for name, each in certificates.items() if name not in best}, pair.chain)
        parts, chain = PartNames(*best, ca), Chain(pair.chain, certificates[ca] if ca else ())
    annotations = metadata.get("annotations") or {}
    return Secret(
        name=key_of(item),
        mount=mount,
        exists=True,
        type=item.get("type", ""),
        is_immutable=bool(item.get("immutable")),
        owners=tuple(f"{each['kind']}/{each['name']}" for each in metadata.get("ownerReferences") or []),
        labels=metadata.get("labels") or {},
        annotations={name: value for name, value in annotations.items() if "last-applied" not in name},
        keys=tuple(sorted(data)),
        parts=parts,
        chain=chain,
        fault=faults[0] if faults and not best else None,
        has_ca_key=any(is_ca(each.leaf) and each.leaf != pair.leaf for each in pairs.values()),
    )


def _rank(cert_key: str, pair: Pair) -> tuple[bool, ...]:
    """Lowest for the likeliest serving pair.

    OpenSSL marks a self-signed server's certificate as a CA, so a leaf is also told by its names. And such a
    leaf is often stored twice, once as its own CA, so that only the key's name tells the two apart.
    """
    return is_ca(pair.leaf), not pair.info.names, cert_key.lower().startswith("ca")


def _key_of_ca(others: Mapping[str, list[Parsed]], chain: Iterable[AnyCertificate]) -> str | None:
    signers = (name for name, cas in others.items() if any(issued_by(*each) for each in product(chain, cas)))
    return next(signers, CA if CA in others else None)


def serving_secret(secrets: Iterable[Secret], host: str) -> Secret | None:
    """The one that holds the pair for `host`, or should. None if we would have to guess."""
    secrets = list(secrets)
    if covering := [each for each in secrets if each.chain and each.chain.covers(host)]:
        return covering[0]
    # With no such pair, it is the only one that could have been meant.
    possible = [each for each in secrets if _may_serve(each)]
    return possible[0] if len(possible) == 1 else None


def _may_serve(secret: Secret) -> bool:
    if not secret.exists:
        return not secret.mount.is_optional
    if secret.chain:
        return secret.chain.flaw is None or not secret.chain.info.names
    return bool(secret.fault) or not secret.keys or CERT in secret.keys
