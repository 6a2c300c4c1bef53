"""ManagedWebhookServer: kopf's webhook server, on a ManagedCertificate."""

import asyncio
import base64
import hashlib
import os
import re
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from yarl import URL

from reloader.embedded.managed import ManagedCertificate
from reloader.issuer.config.definitions import Name
from reloader.kube.cabundles import Reference
from reloader.kube.resources import is_object_name
from reloader.pki.info import CertInfo
from reloader.tls.keywords import Duration, Names, each_of
from reloader.tls.swapping import Configure

if TYPE_CHECKING:
    import kopf

__all__ = ["ManagedWebhookServer"]

#: A new id has 48 characters of the old one, a hyphen, and 8 characters of its hash.
_LONGEST_NEW_ID = 57


class _Options(TypedDict, total=False):
    """These repeat ManagedCertificate's keywords, so that a type checker knows them."""

    service: Names
    hostnames: Names
    inject: Names
    lifetime: Duration | None
    ca_lifetime: Duration | None
    namespace: str | None
    settle: Duration
    client_ca: str | os.PathLike[str] | None
    configure: Configure | None
    on_reload: Callable[[CertInfo], object] | None
    wait: Duration
    cert_name: str
    key_name: str
    ca_secret: str | None
    kubeconfig: str | os.PathLike[str] | None
    kube_context: str | None


class ManagedWebhookServer:
    """Assign this to `settings.admission.server`. Declare the handlers with `persistent=True`.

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
        **options: Unpack[_Options],
    ) -> None:
        if not configuration:
            raise ValueError(
                "configuration: it is empty; set settings.admission.managed first, and pass that"
            )
        for keyword, number in (("port", port), ("service_port", service_port)):
            if not (isinstance(number, int) and 0 < number < 65536):
                raise ValueError(f"{keyword}: {number!r} is not a port; give a number from 1 to 65535")
        kopfs = [f"{kind}webhookconfiguration/{configuration}" for kind in ("validating", "mutating")]
        options["inject"] = [*kopfs, *each_of("inject", options.get("inject", ()), str)]
        #: This gives the health, the metrics and the `ca_bundle`. kopf starts and closes it.
        self.certificate: ManagedCertificate = ManagedCertificate(secret, **options)
        self._issuance = self.certificate._issuance
        self._issuance.written_by_host = frozenset(map(Reference.parse, kopfs))
        self._addr, self._port, self._service_port = addr, port, service_port
        self._configuration = configuration

    async def __aenter__(self) -> Self:
        import kopf  # It is imported only here, since it is not a dependency of ours.

        self._changed = asyncio.Event()
        self._issuance.on_ca_bundle = partial(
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
        _rename(_handlers(fn), self._configuration, by_service=bool(self._issuance.wanted.services))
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
        wanted = self._issuance.wanted
        if not wanted.services:
            url = URL.build(scheme="https", host=wanted.hostnames[0], port=self._port)
            return {"url": str(url), "caBundle": ca_bundle}
        name = Name.parse(wanted.services[0], self._issuance.definition.targets[0].secret.namespace)
        return {
            "service": {
                "namespace": name.namespace,
                "name": name.name,
                "path": "",
                "port": self._service_port,
            },
            "caBundle": ca_bundle,
        }


def _handlers(fn: Any) -> Iterable[Any]:
    """kopf has no public way to its admission handlers. If this one breaks, their ids stay as they are."""
    with suppress(AttributeError, KeyError):
        return list(fn.keywords["registry"]._webhooks.get_all_handlers())
    return ()


def _rename(handlers: Iterable[Any], configuration: str, *, by_service: bool) -> None:
    """Give a new id to each handler whose webhook the API server would refuse.

    kopf makes a webhook's name and path from the id. The name must be unique, and it and each segment of a
    Service's path must be DNS names. An id that works is kept, and a new one is the same in every
    replica, since kopf admits whatever comes to a path that it does not know.
    """
    taken = set()
    for handler in handlers:
        while True:
            as_kopf = handler.id.replace("/", ".").replace("_", "-")
            name = re.sub(r"[^\w.-]", lambda found: found[0].encode().hex(), as_kopf)
            parts = [name, *(handler.id.split("/") if by_service else ())]
            fits = len(name) <= max(_LONGEST_NEW_ID, 252 - len(configuration))
            if fits and all(map(is_object_name, parts)) and (handler.reason, name) not in taken:
                break
            words = re.findall("[a-z0-9]+", handler.id.lower()[-48:])
            digest = hashlib.sha256(handler.id.encode()).hexdigest()[:8]
            # The handler is frozen, and kopf's other tasks hold it already.
            object.__setattr__(handler, "id", "-".join([*words, digest]))
        taken.add((handler.reason, name))
