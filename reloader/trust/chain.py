"""A chain as a server presents it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property, lru_cache, partial
from typing import Self

from cryptography import x509

from reloader.errors import Fault, Reason
from reloader.pki.info import CertInfo, covers
from reloader.pki.pair import CA, Pair
from reloader.pki.paths import Path, cas_in, find_paths, refused_anywhere
from reloader.pki.pem import write_certificates

_REMEMBERED_BUNDLES = 32


@dataclass(frozen=True)
class Validity:
    """The dates of the certificate that ends a path first."""

    not_before: datetime
    not_after: datetime

    @classmethod
    def of_longest(cls, paths: Iterable[Path]) -> Self | None:
        ends = [(path.not_after, path.not_before) for path in paths if path.is_certain]
        return cls(*reversed(max(ends))) if ends else None


class Chain:
    """Signatures are slow to check, so it remembers how it fared against each set of CAs."""

    def __init__(self, certificates: Sequence[x509.Certificate], ca_file: bytes = b"") -> None:
        self.certificates = tuple(certificates)
        self.leaf = self.certificates[0]
        self.paths_to = lru_cache(_REMEMBERED_BUNDLES)(partial(find_paths, self.certificates))
        self.covers = cache(partial(covers, self.leaf))
        self.ca_file = ca_file

    @classmethod
    def of(cls, pair: Pair) -> Self:
        return cls(pair.chain, pair.files.get(CA, b""))

    @cached_property
    def info(self) -> CertInfo:
        return CertInfo.of(self.leaf)

    @cached_property
    def flaw(self) -> Fault | None:
        """Why the API server refuses it whatever the caBundle."""
        if not (why := refused_anywhere(self.certificates)):
            return None
        cause, _, remedy = why.partition("; ")
        return Fault(Reason.UNTRUSTED if self.info.names else Reason.WRONG_NAMES, cause, remedy)

    @cached_property
    def own_validity(self) -> Validity:
        """With no caBundle to go by: up to its own `ca.crt`, or else as far as the chain leads."""
        for cas in (cas_in(self.ca_file), self._tops()):
            if cas and (validity := Validity.of_longest(self.paths_to(cas).found)):
                return validity
        return Validity(self.leaf.not_valid_before_utc, self.leaf.not_valid_after_utc)

    def stands_for(self, pair: "Chain", among: Sequence["Chain"]) -> bool:
        """Whether a server with several pairs, when it presents this chain, means it as that one."""
        names = set(self.info.names)
        return pair is max(
            among, key=lambda each: (each.leaf == self.leaf, len(names & set(each.info.names)))
        )

    def _tops(self) -> tuple[bytes, ...]:
        subjects = {each.subject for each in self.certificates}
        tops = [each for each in self.certificates[1:] if each.issuer not in subjects - {each.subject}]
        return cas_in(write_certificates(tops))
