"""Authenticate bearer tokens by TokenReview."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from reloader.errors import ReloaderError
from reloader.kube.client import Client
from reloader.kube.resources import Object, Resource
from reloader.proxy.auth.identity import Identity
from reloader.proxy.metrics import Metrics
from reloader.proxy.refusals import Refusal, RefusalReason

log = logging.getLogger(__name__)

TOKEN_REVIEWS = Resource("authentication.k8s.io", "tokenreviews", "TokenReview")
ACCEPTED_SECONDS = 10.0
REJECTED_SECONDS = 2.0
CACHE_SIZE = 4096
CONCURRENT_REVIEWS = 32
KNOWN_SECONDS = 3600.0
# Reviews that accept nobody, for each second. An allowance can be saved up for BURST_SECONDS.
FAILURES_PER_HOST = 5
FAILURES_IN_ALL = 20
BURST_SECONDS = 5.0

_Value = TypeVar("_Value")


class BriefCache(Generic[_Value]):
    """Forgets an entry after `seconds`, however often it is used, and the oldest when it is full."""

    def __init__(self, seconds: float, size: int) -> None:
        self._seconds, self._size = seconds, size
        self._entries: dict[bytes, tuple[float, _Value]] = {}

    def get(self, key: bytes, now: float) -> _Value | None:
        entry = self._entries.get(key)
        return entry[1] if entry and now < entry[0] else None

    def put(self, key: bytes, value: _Value, now: float) -> None:
        self._entries.pop(key, None)
        self._entries[key] = now + self._seconds, value
        if len(self._entries) > self._size:
            del self._entries[next(iter(self._entries))]

    def forget(self, key: bytes) -> None:
        self._entries.pop(key, None)


class Allowance:
    """A token bucket for each key, kept as the time when it will be full again. It can be overdrawn."""

    def __init__(self, per_second: float) -> None:
        self._cost = 1 / per_second
        self._full_at = BriefCache[float](KNOWN_SECONDS, CACHE_SIZE)

    def is_spent(self, key: bytes, now: float) -> bool:
        return (self._full_at.get(key, now) or now) - now >= BURST_SECONDS

    def spend(self, key: bytes, now: float) -> None:
        self._full_at.put(key, max(now, self._full_at.get(key, now) or now) + self._cost, now)


class Tokens:
    """Reviews tokens, and caches the answers by digest. It keeps no token."""

    def __init__(self, client: Client, metrics: Metrics) -> None:
        self._client = client
        self._metrics = metrics
        # Apart, so that a flood of wrong tokens cannot push the right ones out.
        self._accepted = BriefCache[Identity](ACCEPTED_SECONDS, CACHE_SIZE)
        self._rejected = BriefCache[bool](REJECTED_SECONDS, CACHE_SIZE)
        # A token that was accepted lately needs no allowance, so a flood does not lock its owner out.
        self._known = BriefCache[bool](KNOWN_SECONDS, CACHE_SIZE)
        self._per_host, self._in_all = Allowance(FAILURES_PER_HOST), Allowance(FAILURES_IN_ALL)
        self._turns: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()
        self._slots = asyncio.Semaphore(CONCURRENT_REVIEWS)

    async def identify(self, token: str, host: str) -> Identity:
        key = hashlib.sha256(token.encode()).digest()
        if identity := self._cached(key):
            return identity
        # kubectl opens with a burst of requests. The lock lets them share one TokenReview.
        async with self._turns.setdefault(key, asyncio.Lock()):
            if identity := self._cached(key):
                return identity
            async with self._slots:
                with self._charging_failure(key, host):
                    return self._remember(key, await self._review(token))

    @contextmanager
    def _charging_failure(self, key: bytes, host: str) -> Iterator[None]:
        """Limit the rate of failed reviews. Any number of good tokens may come at once, as in a rollout."""
        allowances = (self._per_host, host.encode()), (self._in_all, b"")
        now = time.monotonic()
        if not self._known.get(key, now) and any(each.is_spent(whose, now) for each, whose in allowances):
            raise Refusal(RefusalReason.THROTTLED, "too many wrong tokens have come lately; try again soon")
        try:
            yield
        except BaseException:  # Cancellation too: the review was sent, even if the caller has left.
            self._known.forget(key)
            for each, whose in allowances:
                each.spend(whose, time.monotonic())
            raise

    def _remember(self, key: bytes, status: Object) -> Identity:
        now = time.monotonic()
        if status.get("authenticated") is not True:
            self._metrics.reviews.labels("rejected").inc()
            self._rejected.put(key, True, now)
            raise _rejection()
        self._metrics.reviews.labels("accepted").inc()
        identity = Identity.of_review(status.get("user") or {})
        self._accepted.put(key, identity, now)
        self._known.put(key, True, now)
        return identity

    def _cached(self, key: bytes) -> Identity | None:
        now = time.monotonic()
        if self._rejected.get(key, now):
            raise _rejection()
        return self._accepted.get(key, now)

    async def _review(self, token: str) -> Object:
        """Post a TokenReview. It names no audience, so a token must be meant for the API server itself."""
        try:
            review = await self._client.create(TOKEN_REVIEWS, {"spec": {"token": token}})
        except ReloaderError as error:
            self._metrics.reviews.labels("error").inc()
            # The error quotes the reply, and a reply may quote what it was sent.
            log.warning("%s", str(error).replace(token, "[token]"), extra={"reason": error.reason})
            raise Refusal(
                RefusalReason.REVIEW_FAILED, "the proxy cannot check tokens now; try again, or see its log"
            ) from None
        return review.get("status") or {}


def _rejection() -> Refusal:
    return Refusal(RefusalReason.BAD_TOKEN, "the API server does not accept this token; get a new one")
