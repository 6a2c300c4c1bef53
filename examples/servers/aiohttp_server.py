"""python aiohttp_server.py"""

from aiohttp import web
from policy import CERT_DIR, HOST, PORT, review

from reloader import CertWatcher


async def validate(request: web.Request) -> web.Response:
    return web.json_response(review(await request.json()))


app = web.Application()
app.router.add_post("/validate", validate)

with CertWatcher(CERT_DIR) as watcher:
    web.run_app(app, host=HOST, port=PORT, ssl_context=watcher.context)
