"""A validating webhook that wants an `owner` label. Usage: webhook.py CERT_DIR"""

import logging
import sys

from aiohttp import web

from reloader import CertWatcher


async def validate(request: web.Request) -> web.Response:
    review = await request.json()
    admission = review.pop("request")
    verdict = {
        "uid": admission["uid"],
        "allowed": "owner" in admission["object"]["metadata"].get("labels", {}),
    }
    if not verdict["allowed"]:
        verdict["status"] = {"message": "add an owner label"}
    reply = web.json_response(review | {"response": verdict})
    # So that every admission tries the current certificate. A real webhook keeps its connections.
    reply.force_close()
    return reply


async def readyz(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    app = web.Application()
    app.add_routes([web.post("/validate", validate), web.get("/readyz", readyz)])
    with CertWatcher(sys.argv[1]) as watcher:
        web.run_app(app, port=9443, ssl_context=watcher.context, access_log=None)
