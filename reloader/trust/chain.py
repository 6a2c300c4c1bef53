"""A chain as a server presents it."""

from collections.abc import Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import Self

from reloader.errors import Fault
from reloader.pki.certificate import Certificate
from reloader.pki.info import CertInfo
from reloader.pki.loading import check_loadable
from reloader.pki.pair import Pair
from reloader.pki.paths import Validity, find_paths, own_validity, refused_anywhere

_REMEMBERED_BUNDLES = 32


class Chain:
    """A leaf and its issuers. Signatures are slow to verify, so it caches the paths to each set of CAs."""

    def __init__(self, certificates: Sequence[Certificate], ca: Sequence[Certificate] = ()) -> None:
        """`ca` is what the `ca.crt` beside it holds. Raises CertificateError if the leaf cannot be read."""
        self.certificates, self.ca = tuple(certificates), tuple(ca)
        self.leaf = certificates[0]
        check_loadable(self.leaf, "the served chain")
        #: Takes a tuple of CAs.
        self.paths_to = lru_cache(_REMEMBERED_BUNDLES)(partial(find_paths, self.certificates))
        #: Takes a host.
        self.covers = cache(self.leaf.covers)

    @classmethod
    def of(cls, pair: Pair) -> Self:
        return cls(pair.chain, pair.ca)

    @cached_property
    def info(self) -> CertInfo:
        return CertInfo.of(self.leaf)

    @cached_property
    def flaw(self) -> Fault | None:
        """Say why the API server refuses the chain whatever the caBundle."""
        return refused_anywhere(self.certificates)

    @cached_property
    def own_validity(self) -> Validity:
        """Return the dates that end the chain when there is no caBundle to go by."""
        return own_validity(self.certificates, self.ca)

    def stands_for(self, published: "Chain", among: Sequence["Chain"]) -> bool:
        """Whether a server with several pairs, when it presents this chain, means it as `published`."""

        def likeness(other: Chain) -> tuple[bool, int]:
            return other.leaf == self.leaf, len(set(self.leaf.hosts) & set(other.leaf.hosts))

        return published is max(among, key=likeness)
