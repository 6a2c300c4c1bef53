"""python aiohttp_server.py, on aiohttp 3.11 or later"""

from aiohttp import web
from policy import CERT_DIR, HOST, PORT, exit_on_sigterm, review

from reloader import CertWatcher


async def validate(request: web.Request) -> web.Response:
    return web.json_response(review(await request.json()))


app = web.Application()
app.router.add_post("/validate", validate)

if __name__ == "__main__":
    exit_on_sigterm()
    with CertWatcher(CERT_DIR) as watcher:
        web.run_app(app, host=HOST, port=PORT, ssl_context=watcher.context)
