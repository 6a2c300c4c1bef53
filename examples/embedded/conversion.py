"""A CRD's conversion webhook, on aiohttp 3.11 or later. conversion.yaml has the CRD and the RBAC."""

import logging
from collections.abc import AsyncIterator

from aiohttp import web

from reloader.embedded import ManagedCertificate

certificate = ManagedCertificate("widgets-tls", service="widgets", inject=["crd/widgets.example.com"])

#: Each version's name for the one field in which they differ.
SIZE = {"example.com/v1": "size", "example.com/v2": "replicas"}


def converted(widget: dict, version: str) -> dict:
    old, new = SIZE[widget["apiVersion"]], SIZE[version]
    spec = {new if field == old else field: value for field, value in widget.get("spec", {}).items()}
    return widget | {"apiVersion": version, "spec": spec}


async def convert(request: web.Request) -> web.Response:
    asked = (await request.json())["request"]
    widgets = [converted(widget, asked["desiredAPIVersion"]) for widget in asked["objects"]]
    response = {"uid": asked["uid"], "result": {"status": "Success"}, "convertedObjects": widgets}
    return web.json_response(
        {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "response": response}
    )


async def readyz(_request: web.Request) -> web.Response:
    return web.Response(status=200 if certificate.ready else 503)


async def with_certificate(_app: web.Application) -> AsyncIterator[None]:
    async with certificate:
        yield


def application() -> web.Application:
    app = web.Application()
    app.add_routes([web.post("/convert", convert), web.get("/readyz", readyz)])
    app.cleanup_ctx.append(with_certificate)
    return app


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    web.run_app(application(), port=9443, ssl_context=certificate.context)
