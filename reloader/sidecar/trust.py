"""Would the API server accept this leaf? Pure: it judges what the gate gathered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from cryptography import x509

from reloader.errors import Reason
from reloader.pki.info import covers, rfc3339
from reloader.pki.pair import Pair
from reloader.pki.verify import anchors

#: When a CA of unknown age is taken to have settled.
LONG_AGO = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Bundle:
    """One caBundle, and the host that the API server verifies with it."""

    #: The object, as `KIND/NAME`.
    where: str
    host: str
    #: Each CA, and the time from which every API server is taken to know it.
    settled_at: Mapping[x509.Certificate, datetime]


@dataclass(frozen=True)
class Doubt:
    """Why the API server may refuse a leaf."""

    reason: Reason
    message: str

    @property
    def is_certain(self) -> bool:
        return self.reason in (Reason.UNTRUSTED, Reason.WRONG_NAMES)


@dataclass(frozen=True)
class Trust:
    """With the gate off this is empty, and doubts nothing."""

    bundles: Sequence[Bundle] = ()
    #: Why some of the objects could not be read.
    unreadable: Sequence[str] = ()

    def doubt(self, pair: Pair, now: datetime, current: Pair | None = None) -> Doubt | None:
        """The gravest doubt about `pair` as a successor to `current`.

        An object may also list other servers' webhooks. Ours are those whose host the current leaf covers.
        """
        ours = self._covered_by(current) or self._covered_by(pair) or self.bundles
        doubts = [doubt for bundle in ours if (doubt := _judge(pair, bundle, now))]
        doubts += [Doubt(Reason.BUNDLE_UNREADABLE, fault) for fault in self.unreadable]
        return max(doubts, key=lambda doubt: doubt.is_certain, default=None)

    def _covered_by(self, pair: Pair | None) -> list[Bundle]:
        return [bundle for bundle in self.bundles if pair and covers(pair.leaf, bundle.host)]


def _judge(pair: Pair, bundle: Bundle, now: datetime) -> Doubt | None:
    if not covers(pair.leaf, bundle.host):
        return Doubt(
            Reason.WRONG_NAMES,
            f"the leaf does not cover {bundle.host}, which {bundle.where} calls; issue it with that name",
        )
    trusted_by = anchors(pair.chain, list(bundle.settled_at), now)
    if not trusted_by:
        return Doubt(
            Reason.UNTRUSTED,
            f"the caBundle of {bundle.where} does not trust the leaf; add its CA, {pair.info.issuer}",
        )
    settled_at = min(bundle.settled_at[ca] for ca in trusted_by)
    if now < settled_at:
        return Doubt(
            Reason.SETTLING, f"its CA is new in {bundle.where}, and settles at {rfc3339(settled_at)}"
        )
    return None
