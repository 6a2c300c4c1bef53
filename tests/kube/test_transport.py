"""Closing the pool while its requests wait for a name lookup."""

import asyncio

import aiohttp
import pytest
from aiohttp.abc import AbstractResolver

from reloader.kube.credentials import Credentials
from reloader.kube.transport import Transport
from reloader.tasks import forever


class StuckResolver(AbstractResolver):
    def __init__(self):
        self.asked = asyncio.Event()

    async def resolve(self, *_, **__):
        self.asked.set()
        await forever()

    async def close(self):
        pass


@pytest.fixture
async def looking_up(monkeypatch):
    """A transport and two requests: aiohttp has the first look the name up, and the second wait for it."""
    resolver = StuckResolver()
    monkeypatch.setattr(aiohttp.connector, "DefaultResolver", lambda **_: resolver)
    monkeypatch.setattr("reloader.kube.transport.proxy_for", lambda *_: None)
    transport = Transport(None, Credentials("https://api.invalid"))
    requests = [asyncio.create_task(transport.request("GET", "/version")) for _ in range(2)]
    await asyncio.wait_for(resolver.asked.wait(), 30)
    yield transport, requests
    await transport.close()


async def test_the_requests_fail_as_on_any_closed_connection(looking_up):
    transport, requests = looking_up

    await transport.close_all()

    outcomes = await asyncio.gather(*requests, return_exceptions=True)
    assert [type(each) for each in outcomes] == [aiohttp.ClientConnectionError] * 2


async def test_a_request_that_is_cancelled_at_the_same_time_stays_cancelled(looking_up):
    transport, requests = looking_up

    for each in requests:
        each.cancel()
    await transport.close_all()

    await asyncio.wait(requests)
    assert [each.cancelled() for each in requests] == [True, True]
