"""A chain as a server presents it."""

from collections.abc import Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import Self

from cryptography import x509

from reloader.errors import Fault
from reloader.pki.go.certificate import AnyCertificate, parse
from reloader.pki.info import CertInfo, covers
from reloader.pki.loading import load
from reloader.pki.pair import Pair
from reloader.pki.paths import Validity, find_paths, own_validity, refused_anywhere

_REMEMBERED_BUNDLES = 32


class Chain:
    """Signatures are slow to check, so it remembers how it fared against each set of CAs."""

    def __init__(self, certificates: Sequence[AnyCertificate], ca: Sequence[AnyCertificate] = ()) -> None:
        """`ca` is what the `ca.crt` beside it holds. Raises CertificateError if the leaf cannot be read."""
        self.certificates = tuple(map(parse, certificates))
        self.ca = tuple(ca)
        leaf = certificates[0]
        self.leaf = leaf if isinstance(leaf, x509.Certificate) else load(parse(leaf), "the served chain")
        #: Takes the DER of each CA.
        self.paths_to = lru_cache(_REMEMBERED_BUNDLES)(partial(find_paths, self.certificates))
        #: Takes a host.
        self.covers = cache(partial(covers, self.certificates[0]))

    @classmethod
    def of(cls, pair: Pair) -> Self:
        return cls(pair.chain, pair.ca)

    @cached_property
    def info(self) -> CertInfo:
        return CertInfo.of(self.leaf)

    @cached_property
    def flaw(self) -> Fault | None:
        """Why the API server refuses it whatever the caBundle."""
        return refused_anywhere(self.certificates)

    @cached_property
    def own_validity(self) -> Validity:
        """For when there is no caBundle to go by."""
        return own_validity(self.certificates, self.ca)

    def stands_for(self, published: "Chain", among: Sequence["Chain"]) -> bool:
        """Whether a server with several pairs, when it presents this chain, means it as `published`."""

        def likeness(other: Chain) -> tuple[bool, int]:
            return other.leaf == self.leaf, len(set(self.info.names) & set(other.info.names))

        return published is max(among, key=likeness)
