"""Authenticate bearer tokens by TokenReview."""

import asyncio
import hashlib
import logging
import re
import time
from collections.abc import Sequence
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

_BEARER = re.compile(r"bearer +([!-~]+) *", re.IGNORECASE | re.ASCII)
_Value = TypeVar("_Value")


def bearer_token(authorizations: Sequence[str]) -> str:
    """The token in a request's Authorization headers."""
    if not authorizations:
        raise Refusal(RefusalReason.NO_CREDENTIAL, "show a client certificate or a bearer token")
    found = _BEARER.fullmatch(authorizations[0])
    if not found or len(authorizations) > 1:
        raise Refusal(RefusalReason.BAD_TOKEN, "send one Authorization header, as `Bearer TOKEN`")
    return found[1]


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


class Tokens:
    """Keeps digests, never tokens."""

    def __init__(self, client: Client, metrics: Metrics) -> None:
        self._client = client
        self._metrics = metrics
        # Apart, so that a flood of wrong tokens cannot push the right ones out.
        self._accepted = BriefCache[Identity](ACCEPTED_SECONDS, CACHE_SIZE)
        self._rejected = BriefCache[bool](REJECTED_SECONDS, CACHE_SIZE)
        self._turns: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()
        self._slots = asyncio.Semaphore(CONCURRENT_REVIEWS)

    async def identify(self, token: str) -> Identity:
        key = hashlib.sha256(token.encode()).digest()
        if identity := self._cached(key):
            return identity
        # kubectl opens with a burst of requests. The lock lets them share one TokenReview.
        async with self._turns.setdefault(key, asyncio.Lock()):
            if identity := self._cached(key):
                return identity
            status = await self._review(token)
            if status.get("authenticated") is not True:
                self._metrics.reviews.labels("rejected").inc()
                self._rejected.put(key, True, time.monotonic())
                raise _rejection()
            self._metrics.reviews.labels("accepted").inc()
            identity = Identity.of_review(status.get("user") or {})
            self._accepted.put(key, identity, time.monotonic())
            return identity

    def _cached(self, key: bytes) -> Identity | None:
        now = time.monotonic()
        if self._rejected.get(key, now):
            raise _rejection()
        return self._accepted.get(key, now)

    async def _review(self, token: str) -> Object:
        """With no audience named, a token must be meant for the API server itself."""
        try:
            async with self._slots:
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
