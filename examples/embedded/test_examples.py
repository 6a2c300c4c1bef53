"""The examples' own tests, which need no cluster. Run `pytest` in this folder."""

import asyncio

import conversion
import flask_webhook
import grpc
import grpc_server
import webhook
from aiohttp import ClientSession
from aiohttp.test_utils import TestServer as AiohttpServer
from fastapi.testclient import TestClient

UNOWNED = {"request": {"uid": "1", "object": {"metadata": {"name": "settings"}}}}


def test_fastapi_refuses_an_object_with_no_owner(fake_cluster):
    with TestClient(webhook.app) as client:  # This runs the lifespan, which starts the certificate.
        assert client.post("/validate", json=UNOWNED).json()["response"]["allowed"] is False


def test_fastapi_is_ready_when_its_certificate_is(fake_cluster):
    with TestClient(webhook.app) as client:
        assert client.get("/readyz").status_code == 200

        fake_cluster.ready = False

        assert client.get("/readyz").status_code == 503


def test_flask_is_ready_once_its_certificate_has_started(fake_cluster):
    client = flask_webhook.app.test_client()
    assert client.get("/readyz").status_code == 503

    with flask_webhook.certificate:
        assert client.get("/readyz").status_code == 200
        assert client.post("/validate", json=UNOWNED).json["response"]["allowed"] is False


def test_a_widget_is_converted_over_tls_before_and_after_a_rotation(fake_cluster):
    widget = {"apiVersion": "example.com/v1", "spec": {"size": 3}}
    review = {"request": {"uid": "1", "desiredAPIVersion": "example.com/v2", "objects": [widget]}}

    async def convert(url):
        async with ClientSession() as session:
            reply = await session.post(url, json=review, ssl=fake_cluster.client_context())
            return (await reply.json())["response"]["convertedObjects"][0]["spec"]

    async def scenario():
        server = AiohttpServer(conversion.application())
        await server.start_server(ssl=conversion.certificate.context)
        try:
            assert await convert(server.make_url("/convert")) == {"replicas": 3}
            fake_cluster.rotate()
            assert await convert(server.make_url("/convert")) == {"replicas": 3}
        finally:
            await server.close()

    asyncio.run(scenario())


def test_grpc_answers_before_and_after_a_rotation(fake_cluster):
    def say(port):
        trusting = grpc.ssl_channel_credentials(fake_cluster.ca_bundle)
        with grpc.secure_channel(f"127.0.0.1:{port}", trusting) as channel:
            return channel.unary_unary("/Echo/Say")(b"hello")

    with grpc_server.watcher:
        server, port = grpc_server.new_server("127.0.0.1:0")
        server.start()
        try:
            assert say(port) == b"hello"
            fake_cluster.rotate()
            assert say(port) == b"hello"
        finally:
            server.stop(grace=None)
