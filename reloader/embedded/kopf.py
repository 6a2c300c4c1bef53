"""ManagedWebhookServer: kopf's webhook server, on a ManagedCertificate."""

import asyncio
import base64
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from yarl import URL

from reloader.embedded.managed import ManagedCertificate
from reloader.embedded.settings import each_of
from reloader.issuer.config.definitions import Name

if TYPE_CHECKING:
    import kopf

__all__ = ["ManagedWebhookServer"]


class ManagedWebhookServer:
    """For `settings.admission.server`. Declare the handlers with `persistent=True`.

    Args:
        secret: The name of the leaf's Secret.
        configuration: `settings.admission.managed`, the name of the two configurations that kopf writes.
        port: Where to listen.
        addr: The address to listen on. The default is every interface.
        service_port: The Service's port that leads to `port`.
        options: ManagedCertificate's keywords. The API server calls the first `service`, or without
            one the first of `hostnames`.
    """

    def __init__(
        self,
        secret: str,
        *,
        configuration: str | None,
        port: int = 9443,
        addr: str | None = None,
        service_port: int = 443,
        **options: Any,
    ) -> None:
        if not configuration:
            raise ValueError(
                "configuration: it is empty; set settings.admission.managed first, and pass that"
            )
        for keyword, number in (("port", port), ("service_port", service_port)):
            if not (isinstance(number, int) and 0 < number < 65536):
                raise ValueError(f"{keyword}: {number!r} is not a port; give a number from 1 to 65535")
        kopfs = [f"{kind}webhookconfiguration/{configuration}" for kind in ("validating", "mutating")]
        inject = [*kopfs, *each_of("inject", options.pop("inject", ()), str)]
        #: For its health, its metrics and its `ca_bundle`. kopf starts and closes it.
        self.certificate: ManagedCertificate = ManagedCertificate(secret, inject=inject, **options)
        self._addr, self._port, self._service_port = addr, port, service_port

    async def __aenter__(self) -> Self:
        import kopf  # Only here, since it is no dependency of ours.

        self._changed = asyncio.Event()
        self.certificate._on_ca_bundle = partial(
            asyncio.get_running_loop().call_soon_threadsafe, self._changed.set
        )
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self.certificate)
            # Unless it is given files, kopf makes a certificate of its own. Our context ignores them.
            server = kopf.WebhookServer(
                addr=self._addr,
                port=self._port,
                context=self.certificate.context,
                certfile=os.devnull,
                pkeyfile=os.devnull,
            )
            self._server = await stack.enter_async_context(server)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self._stack.aclose()

    async def __call__(self, fn: "kopf.WebhookFn") -> AsyncIterator["kopf.WebhookClientConfig"]:
        """kopf rewrites its configurations from the last config that it got, so it must get each bundle."""
        # kopf's server listens from its first config on. It is never asked for a second, which would
        # restart its listener.
        listening = self._server(fn)
        await anext(listening)
        sent = None
        while True:
            self._changed.clear()
            if (bundle := self.certificate.ca_bundle) != sent:
                sent = bundle
                yield self._client_config(base64.b64encode(bundle).decode())
            await self._changed.wait()

    def _client_config(self, ca_bundle: str) -> "kopf.WebhookClientConfig":
        wanted = self.certificate._wanted
        if not wanted.services:
            url = URL.build(scheme="https", host=wanted.hostnames[0], port=self._port)
            return {"url": str(url), "caBundle": ca_bundle}
        name = Name.parse(wanted.services[0], self.certificate._namespace)
        return {
            "service": {
                "namespace": name.namespace,
                "name": name.name,
                "path": "",
                "port": self._service_port,
            },
            "caBundle": ca_bundle,
        }
