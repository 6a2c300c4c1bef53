"""Stands in for a controller-runtime manager: it follows two mounted Secrets, for webhooks and metrics."""

import asyncio

from aiohttp import web

from reloader import CertWatcher


async def answer(request):
    review = await request.json()
    asked = review.pop("request")
    if request.path == "/convert":
        converted = [each | {"apiVersion": asked["desiredAPIVersion"]} for each in asked["objects"]]
        response = {"result": {"status": "Success"}, "convertedObjects": converted}
    else:
        response = {"allowed": True}
    reply = web.json_response(review | {"response": response | {"uid": asked["uid"]}})
    reply.force_close()  # So that every call tries the current certificate.
    return reply


async def serve():
    app = web.Application()
    app.add_routes([web.post("/admit", answer), web.post("/convert", answer)])
    runner = web.AppRunner(app)
    await runner.setup()
    with CertWatcher("/certs/metrics") as metrics, CertWatcher("/certs/webhook") as webhook:
        await web.TCPSite(runner, port=8443, ssl_context=metrics.context).start()
        await web.TCPSite(runner, port=9443, ssl_context=webhook.context).start()
        await asyncio.Event().wait()


asyncio.run(serve())
