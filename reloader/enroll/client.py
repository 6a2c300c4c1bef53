"""RotatingClient: a kubernetes-asyncio ApiClient on a certificate that renews itself."""

import copy
import inspect
import os
from contextlib import AsyncExitStack
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import aiohttp

from reloader.certdir import CertDir
from reloader.enroll.controller import Controller
from reloader.enroll.settings import CsrSpec
from reloader.errors import CertificateError, ConfigError
from reloader.kube.client import MAX_EVENT_BYTES
from reloader.kube.credentials import Credentials, Loader, Sources
from reloader.kube.kubeconfig import default_loader
from reloader.kube.transport import Transport
from reloader.pki.info import CertInfo
from reloader.pki.pem import read_cas
from reloader.tls.keywords import Duration, duration, seconds

if TYPE_CHECKING:
    from kubernetes_asyncio.client.api_client import ApiClient
    from kubernetes_asyncio.client.configuration import Configuration

CONNECT_SECONDS = 30.0


class RotatingClient:
    """A Kubernetes client whose certificate renews itself.

    Entering it waits for a valid certificate. Each rotation closes every connection, watches too.

    Args:
        cert_dir: Where the pair is stored, and started from.
        subject: The identity to ask for, in RFC 4514: `CN=agent-1,O=agents`. Leave this and
            `signer_name` out to follow a directory that something else rotates.
        signer_name: The `spec.signerName` of the requests.
        exit_after: The time without a valid certificate, while the API server answers and no request is
            pending, after which `NoCertificateError` is raised out of the `async with`. 0 for never.
        configuration: The server, its CA, the proxy, and a token to bootstrap with. The default is
            `KUBECONFIG`, else the pod, else `~/.kube/config`.
        lifetime: The lifetime to ask for, at least 10 minutes. The default is the signer's.
    """

    #: Set inside the `async with`. It shows the certificate, and never the bootstrap credential.
    api: "ApiClient"

    def __init__(
        self,
        cert_dir: str | os.PathLike[str],
        subject: str | None = None,
        signer_name: str | None = None,
        exit_after: Duration = 300,
        configuration: "Configuration | None" = None,
        lifetime: Duration | None = None,
    ) -> None:
        wanted = None
        if subject and signer_name:
            wanted = CsrSpec.parse(subject, signer_name, duration("lifetime", lifetime or 0) or None)
        elif subject or signer_name:
            raise ValueError(
                "give both subject and signer_name to enroll, or neither to follow the directory"
            )
        self._configuration = configuration
        self._controller = Controller(
            CertDir(Path(cert_dir).absolute(), mode=0o600),
            wanted,
            _loader(configuration) if configuration else default_loader(),
            exit_after=duration("exit_after", max(seconds("exit_after", exit_after), 0)),
        )

    @property
    def current(self) -> CertInfo | None:
        """The certificate in use."""
        return self._controller.pair.info if self._controller.pair else None

    async def close_all(self) -> None:
        """Drop every connection now. A reader gets an error, and the next request connects again."""
        await self._transport.close_all()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self._transport = (await stack.enter_async_context(self._controller.running())).transport
            await self._controller.until(self._controller.is_ready)
            self.api = await stack.enter_async_context(await self._api_client())
            self._stack = stack.pop_all()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._stack.__aexit__(kind, error, traceback)

    async def _api_client(self) -> "ApiClient":
        # Imported here, since `reloader enroll` has no use for the generated code that these load.
        from kubernetes_asyncio.client.api_client import ApiClient
        from kubernetes_asyncio.client.configuration import Configuration

        server = self._transport.credentials.server
        configuration = copy.copy(self._configuration) or Configuration(host=server)
        configuration.api_key = {}
        api = ApiClient(configuration)
        await api.rest_client.close()
        api.rest_client.pool_manager = _Session(self._transport, str(configuration.host))  # type: ignore[assignment]
        return api


class _Session:
    """Stands in for kubernetes-asyncio's aiohttp session, and sends its requests over our transport."""

    def __init__(self, transport: Transport, host: str) -> None:
        self._transport = transport
        self._host = host

    async def request(
        self,
        method: str,
        url: str,
        timeout: aiohttp.ClientTimeout,
        headers: Any,
        data: Any = None,
        **_ours: Any,
    ) -> aiohttp.ClientResponse:
        limits = aiohttp.ClientTimeout(
            timeout.total, timeout.connect, timeout.sock_read, timeout.sock_connect or CONNECT_SECONDS
        )
        path = url.removeprefix(self._host)
        return await self._transport.request(
            method, path, headers, data=data, timeout=limits, read_bufsize=MAX_EVENT_BYTES // 2
        )

    async def close(self) -> None:
        await self._transport.close_all()


def _loader(configuration: "Configuration") -> Loader:
    names = ("cert_file", "key_file", "assert_hostname", "socket_options")
    conflicts = [name for name in names if getattr(configuration, name)]
    if conflicts := conflicts + ([] if configuration.verify_ssl else ["verify_ssl=False"]):
        raise ValueError(
            f"RotatingClient owns the transport, which conflicts with {', '.join(conflicts)}; remove that "
            "from the configuration. To bootstrap with a certificate, put it in KUBECONFIG"
        )

    async def load() -> Credentials:
        sources, ca = Sources(), configuration.ssl_ca_cert
        try:
            authorities = read_cas(sources.read(Path(ca)), ca) if ca else ()
        except CertificateError as error:
            raise ConfigError.of(error.fault.about("configuration.ssl_ca_cert")) from error
        authorization: Any = configuration.get_api_key_with_prefix("BearerToken", alias="authorization")
        if inspect.isawaitable(authorization):  # In newer releases of kubernetes-asyncio.
            authorization = await authorization
        return Credentials(
            server=str(configuration.host).rstrip("/"),
            ca=authorities,
            server_name=configuration.tls_server_name,
            proxy=configuration.proxy,
            proxy_headers=configuration.proxy_headers,
            authorization=authorization,
            sources=sources,
        )

    return load
