"""One caBundle, and what the API server makes of a chain with it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property

from reloader.errors import Fault, Reason
from reloader.pki.certificate import Certificate
from reloader.pki.paths import Path
from reloader.trust.chain import Chain
from reloader.trust.refusal import Diagnosis, why_refused

#: The `settled_at` of a CA whose age does not matter.
LONG_AGO = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Ruling:
    #: The paths by which the caBundle trusts the chain now.
    paths: tuple[Path, ...] = ()
    #: Why there are none.
    fault: Fault | None = None

    @property
    def refuses(self) -> bool:
        """Whether the chain is refused. One that we cannot verify is neither trusted nor refused."""
        return self.fault is not None and self.fault.reason is not Reason.UNVERIFIABLE


@dataclass(frozen=True)
class Bundle:
    #: The object, as `KIND/NAME`.
    where: str
    #: The name that the API server verifies with it.
    host: str
    #: Each CA, and the time from which every API server is taken to know it.
    settled_at: Mapping[Certificate, datetime]
    #: Why it holds no CA, if it should.
    fault: Fault | None = None
    #: What the API server passes over in it.
    skipped: str | None = None
    #: The webhook's name. It is empty in the kinds that have one entry only.
    name: str = ""
    #: Whether it calls a `url`, and not a Service.
    calls_url: bool = False

    @property
    def key(self) -> tuple[str, str, str]:
        """Identify the entry from one version of its object to the next."""
        return self.where, self.name, self.host

    @cached_property
    def cas(self) -> tuple[Certificate, ...]:
        return tuple(self.settled_at)

    def rule_on(self, chain: Chain, now: datetime) -> Ruling:
        """Verify a chain. The bundle must hold CAs: with none, the API server uses its system's roots."""
        if not chain.covers(self.host):
            cause = f"the leaf does not cover {self.host}, which {self.where} calls"
            return Ruling(fault=Fault(Reason.WRONG_NAMES, cause, "issue it with that name"))
        paths = chain.paths_to(self.cas)
        valid = paths.valid_at(now)
        if on_every_release := tuple(path for path in valid if not path.too_new):
            return Ruling(on_every_release)
        if valid and (too_new := valid[0].too_new):
            cause = (
                f"the caBundle of {self.where} trusts the leaf only from Kubernetes {too_new.release}, "
                f"since {too_new.cause}"
            )
            return Ruling(fault=Fault(Reason.UNVERIFIABLE, cause, "for an older one, issue it without that"))
        if any(path.not_before <= now <= path.not_after for path in paths.found):
            cause = f"we cannot tell whether the caBundle of {self.where} trusts the leaf"
            remedy = "see docs/concepts.md#which-chains-are-trusted for what we cannot judge"
            return Ruling(fault=Fault(Reason.UNVERIFIABLE, cause, remedy))
        # Whatever the cause, to a server's own tools it is one reason.
        fault = self.why_refused(chain, now).fault.about(
            f"the caBundle of {self.where} does not trust the leaf"
        )
        return Ruling(fault=replace(fault, reason=Reason.UNTRUSTED))

    def trusts(self, chain: Chain, now: datetime) -> bool:
        """Whether it has a CA that verifies the chain, on the newest Kubernetes at least."""
        return bool(self.cas and chain.covers(self.host) and chain.paths_to(self.cas).valid_at(now))

    def dates(self, chain: Chain) -> Iterable[datetime]:
        """Yield the times at which its ruling on the chain may change."""
        for path in chain.paths_to(self.cas).found:
            yield from (path.not_before, path.not_after, self.settled_at[path.ca])

    def why_refused(self, chain: Chain, now: datetime) -> Diagnosis:
        return why_refused(chain, self.host, self.cas, self.skipped, now)


def covered_by(chain: Chain, bundles: Iterable[Bundle]) -> list[Bundle]:
    """Return the entries whose host the chain covers. An object may also list other servers' webhooks."""
    return [bundle for bundle in bundles if chain.covers(bundle.host)]
