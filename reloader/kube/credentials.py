"""The credentials for an API server, and how to read those of the pod's ServiceAccount."""

import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from reloader.errors import CertificateError, ConfigError
from reloader.files import Stamps, read_file, read_file_or_pipe
from reloader.kube.upstream import ConfigException, Configuration, InClusterConfigLoader
from reloader.pki.certificate import Certificate
from reloader.pki.pair import Pair
from reloader.pki.pem import MAX_BYTES, read_cas

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True)
class Credentials:
    server: str
    namespace: str | None = None
    ca: tuple[Certificate, ...] = ()
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    proxy_headers: Mapping[str, str] | None = field(default=None, repr=False)
    pair: Pair | None = None
    #: The value of the Authorization header.
    authorization: str | None = field(default=None, repr=False)
    #: The headers that ask to act as another user.
    impersonation: tuple[tuple[str, str], ...] = ()
    #: Whether any server is accepted, as under `insecure-skip-tls-verify`.
    is_insecure: bool = False
    #: Whether these are the credentials of the pod that we run in.
    is_service_account: bool = False
    #: A program that completes these credentials. It runs at the first request, so a failure is retried.
    plugin: Callable[["Credentials"], Awaitable["Credentials"]] | None = field(default=None, repr=False)
    expires: datetime | None = None
    #: The files that these came from, as they were before they were read.
    sources: Stamps = field(default_factory=Stamps)

    def are_stale(self, now: datetime) -> bool:
        return (self.expires is not None and now >= self.expires) or self.sources_changed()

    def sources_changed(self) -> bool:
        return self.sources.changed()

    def connect_like(self, other: "Credentials") -> bool:
        """Whether a connection that was made with `other` can be kept under these credentials."""
        names = ("server", "ca", "server_name", "proxy", "pair", "is_insecure")
        return all(getattr(self, name) == getattr(other, name) for name in names)


#: A loader reads the credentials afresh, or raises ConfigError.
Loader = Callable[[], Awaitable[Credentials]]


class Sources(Stamps):
    """The files that credentials were read from, so that a change to any of them is noticed."""

    def read(self, path: Path, *, may_be_pipe: bool = False) -> bytes:
        self.add(str(path))
        try:
            content = read_file_or_pipe(path) if may_be_pipe else read_file(path)
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}") from error
        if len(content) > MAX_BYTES:
            raise ConfigError(f"{path} is larger than 1 MiB", "keep only what this cluster needs")
        return content


def in_pod() -> bool:
    """Whether we run in a pod. `Client.is_inside` tells whether that pod is in a client's cluster."""
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST"))


def pod_namespace() -> str | None:
    try:
        return (SERVICE_ACCOUNT / "namespace").read_text().strip() or None
    except OSError:
        return None


async def load_pod_credentials() -> Credentials:
    token, ca = SERVICE_ACCOUNT / "token", SERVICE_ACCOUNT / "ca.crt"
    sources = Sources([str(token)])
    configuration = Configuration()
    try:
        InClusterConfigLoader(str(token), str(ca), try_refresh_token=False).load_and_set(configuration)
        authorities = read_cas(sources.read(ca), str(ca))
    except (ConfigException, CertificateError, OSError) as error:
        raise ConfigError(
            f"cannot use the pod's ServiceAccount in {SERVICE_ACCOUNT}: {str(error).rstrip('.')}",
            "set automountServiceAccountToken: true, or set KUBECONFIG",
        ) from error
    return Credentials(
        server=str(configuration.host),
        namespace=pod_namespace(),
        ca=authorities,
        authorization=configuration.api_key["BearerToken"].strip(),
        is_service_account=True,
        sources=sources,
    )
