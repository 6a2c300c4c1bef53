"""How many TokenReviews callers can cause. The API server is a mock, so that it can hang."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

from reloader.proxy.auth import tokens
from reloader.proxy.metrics import Metrics
from reloader.proxy.refusals import Refusal


class Reviewer:
    """Accepts the tokens in `valid`, and never answers for one that starts with `hang`."""

    def __init__(self):
        self.now, self.reviews, self.valid = 1.0, 0, set()
        self.tokens = tokens.Tokens(self, Metrics(CollectorRegistry()))

    async def create(self, _resource, review):
        self.reviews += 1
        token = review["spec"]["token"]
        await (asyncio.Event().wait() if token.startswith("hang") else asyncio.sleep(0))
        return {"status": {"authenticated": token in self.valid, "user": {"username": "ada"}}}

    async def status(self, token, host="a"):
        try:
            await self.tokens.identify(token, host)
        except Refusal as refusal:
            return refusal.code
        return 200

    async def statuses(self, calls):
        return Counter(await asyncio.gather(*(self.status(*each) for each in calls)))


@pytest.fixture
def reviewer(monkeypatch):
    reviewer = Reviewer()
    monkeypatch.setattr(tokens, "time", SimpleNamespace(monotonic=lambda: reviewer.now))
    return reviewer


@pytest.mark.parametrize(("hosts", "per_second"), [(1, 5), (5000, 20)])
async def test_wrong_tokens_get_the_stated_rate(reviewer, hosts, per_second):
    for second in range(60):
        numbers = range(second * 100, second * 100 + 100)
        await reviewer.statuses((f"wrong-{n}", str(n % hosts)) for n in numbers)
        reviewer.now += 1

    assert 55 * per_second <= reviewer.reviews <= 65 * per_second + tokens.CONCURRENT_REVIEWS


async def test_right_tokens_are_never_counted(reviewer):
    reviewer.valid = {f"right-{n}" for n in range(1000)}

    assert await reviewer.statuses([each] for each in reviewer.valid) == {200: 1000}


async def test_a_flood_holds_up_only_tokens_that_are_new_and_only_while_it_lasts(reviewer):
    reviewer.valid = {"known", "revoked", "new"}
    await reviewer.statuses([["known"], ["revoked"]])
    reviewer.valid.remove("revoked")
    reviewer.now += 60

    await reviewer.statuses([f"wrong-{n}"] for n in range(200))

    assert [await reviewer.status(each) for each in ("known", "revoked", "new")] == [200, 401, 429]
    reviewer.now += tokens.REJECTED_SECONDS
    await reviewer.statuses([f"more-{n}"] for n in range(200))
    assert await reviewer.status("revoked") == 429
    reviewer.now += 20
    assert await reviewer.status("new") == 200


async def test_leaving_before_the_answer_saves_nothing(reviewer):
    for n in range(200):
        call = asyncio.create_task(reviewer.status(f"hang-{n}"))
        await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])

    assert reviewer.reviews <= 26
