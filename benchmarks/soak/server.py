"""A replica's webhook server: `python server.py KEPT_PORT FRESH_PORT (DIRECTORY | SECRET SETTLE)`."""

import asyncio
import logging
import sys

from aiohttp import web

from reloader import CertWatcher


async def main(kept: str, fresh: str, source: str, settle: str = "") -> None:
    async def validate(request: web.BaseRequest) -> web.Response:
        asked = (await request.json())["request"]
        answer = {"uid": asked["uid"], "allowed": asked["name"] != "denied"}
        reply = web.json_response(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": answer}
        )
        if request.url.port == int(fresh):
            reply.force_close()
        return reply

    if settle:
        from reloader.embedded import SecretWatcher

        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
        watcher = SecretWatcher(source, settle=settle)
    else:
        watcher = CertWatcher(source)
    async with watcher:
        await (runner := web.ServerRunner(web.Server(validate, access_log=None))).setup()
        for port in (kept, fresh):
            await web.TCPSite(runner, "127.0.0.1", int(port), ssl_context=watcher.context).start()
        await asyncio.Event().wait()


asyncio.run(main(*sys.argv[1:]))
