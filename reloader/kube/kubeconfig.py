"""Read kubeconfig files as kubectl does.

kubernetes-asyncio's loader will not do for a sidecar: it writes inline keys to temporary files, lets the
last file choose the context, and quotes whole user entries, tokens included, in its errors.
"""

import base64
import binascii
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from reloader.errors import CertificateError, ConfigError
from reloader.kube import exec_plugin
from reloader.kube.credentials import Credentials, Loader, Sources, in_pod, load_pod_credentials
from reloader.pki.pair import Pair, PartNames, read_pair
from reloader.pki.pem import read_cas

DEFAULT_PATH = "~/.kube/config"


def default_loader(
    kubeconfig: str | None = None,
    context: str | None = None,
    called: tuple[str, str] = ("--kubeconfig", "--context"),
    *,
    read_only: bool = False,
) -> Loader:
    """Choose the first of `kubeconfig`, `KUBECONFIG`, the pod's ServiceAccount and `~/.kube/config`.

    A `context` rules out the pod. `called` has the names that errors give the first two arguments. Only a
    command that is `read_only` may skip verifying the server, or impersonate, as kubectl does.
    """
    kubeconfig_setting, context_setting = called
    if kubeconfig:
        return _loader([kubeconfig], kubeconfig_setting, context, read_only)
    if paths := os.environ.get("KUBECONFIG", "").strip():
        return _loader(paths.split(os.pathsep), "KUBECONFIG", context, read_only)
    if context:
        return _loader([DEFAULT_PATH], context_setting, context, read_only)
    if in_pod():
        return load_pod_credentials
    return _loader([DEFAULT_PATH], "not in a pod, and KUBECONFIG is not set", None, read_only)


def kubeconfig_loader(paths: str, variable: str) -> Loader:
    """Load from a list of files like KUBECONFIG's. Errors start with `variable`, the setting that has it."""
    return _loader(paths.split(os.pathsep), variable, None, read_only=False)


def _loader(paths: list[str], variable: str, context: str | None, read_only: bool) -> Loader:
    in_use: str | None = None

    async def load() -> Credentials:
        nonlocal in_use
        try:
            files = _Files(paths)
            # `kubectl config use-context` in another terminal must not move work to another cluster.
            kept = in_use if in_use and files.find("context", in_use) else None
            name = context or kept or files.current_context()
            credentials = _credentials(files, name)
            if not read_only:
                _refuse_unsafe_for_writing(credentials)
            in_use = name
            return credentials
        except (ConfigError, CertificateError) as error:
            raise ConfigError.of(error.fault.about(variable)) from error
        except (AttributeError, KeyError, TypeError, ValueError):
            raise ConfigError(
                f"{variable}: {os.pathsep.join(paths)} is not a kubeconfig", "try `kubectl config view`"
            ) from None

    return load


class _Entry(NamedTuple):
    """A cluster, user or context, and the folder that its relative paths start from."""

    fields: dict[str, Any]
    folder: Path
    sources: Sources

    def file(self, field: str) -> bytes | None:
        path = self.fields.get(field)
        return self.sources.read(self.folder / path) if path else None

    def data_or_file(self, field: str) -> bytes | None:
        if not (inline := self.fields.get(f"{field}-data")):
            return self.file(field)
        try:
            return base64.b64decode("".join(inline.split()), validate=True)
        except binascii.Error:
            raise ConfigError(f"{field}-data is not base64", "encode it with `base64 -w0`") from None


class _Files:
    """Several kubeconfigs read as one. The first to define a name or the current context wins."""

    def __init__(self, paths: list[str]) -> None:
        self.sources = Sources()
        self._name = os.pathsep.join(paths)
        self._documents = _read_documents(paths, self.sources)

    def current_context(self) -> str:
        for _, document in self._documents:
            if name := document.get("current-context"):
                return str(name)
        raise ConfigError(f"{self._name} has no current-context", "set one with `kubectl config use-context`")

    def find(self, kind: str, name: object) -> _Entry | None:
        for folder, document in self._documents:
            for item in document.get(f"{kind}s") or []:
                if str(item["name"]) == str(name):
                    return _Entry(item.get(kind) or {}, folder, self.sources)
        return None

    def entry(self, kind: str, name: object) -> _Entry:
        if found := self.find(kind, name):
            return found
        raise ConfigError(f"{self._name} has no {kind} named {name!r}", "add it, or choose another context")


def _credentials(files: _Files, context_name: str) -> Credentials:
    context = files.entry("context", context_name).fields
    cluster = files.entry("cluster", context.get("cluster"))
    server = _server(cluster)
    # As in kubectl, credentials never travel over plain HTTP.
    secure = context.get("user") and server.startswith("https:")
    user = files.entry("user", context["user"]) if secure else _Entry({}, Path(), files.sources)

    ca = cluster.data_or_file("certificate-authority")
    authorization, pair = _authorization(user), _client_pair(user)
    plugin = None
    if user.fields.get("exec") and not (authorization or pair):
        parsed = exec_plugin.parse(user.fields["exec"], user.folder, cluster.fields, ca)
        plugin = partial(exec_plugin.run, parsed)
    return Credentials(
        server=server,
        namespace=str(context.get("namespace") or "") or None,
        ca=() if ca is None else read_cas(ca, "certificate-authority"),
        server_name=cluster.fields.get("tls-server-name") or None,
        proxy=cluster.fields.get("proxy-url") or None,
        pair=pair,
        authorization=authorization,
        impersonation=tuple(_impersonation(user)),
        is_insecure=_is_insecure(cluster, has_ca=bool(ca)),
        plugin=plugin,
        sources=files.sources,
    )


def _is_insecure(cluster: _Entry, *, has_ca: bool) -> bool:
    """Read `insecure-skip-tls-verify`, and refuse the two forms of it that kubectl refuses."""
    value = cluster.fields.get("insecure-skip-tls-verify") or False
    if not isinstance(value, bool):
        raise ConfigError("insecure-skip-tls-verify is neither true nor false", "write it without quotes")
    if value and has_ca:
        raise ConfigError("insecure-skip-tls-verify is refused beside a certificate-authority", "remove one")
    return value


def _refuse_unsafe_for_writing(credentials: Credentials) -> None:
    if credentials.is_insecure:
        raise ConfigError("insecure-skip-tls-verify is refused", "give the cluster's certificate-authority")
    if credentials.impersonation:
        raise ConfigError("impersonation (`as`) is not supported", "give that user's own credentials")


def _impersonation(user: _Entry) -> Iterator[tuple[str, str]]:
    fields = user.fields
    headers = {"User": [fields.get("as")], "Uid": [fields.get("as-uid")], "Group": fields.get("as-groups")}
    for key, values in (fields.get("as-user-extra") or {}).items():
        headers[f"Extra-{quote(str(key), safe='')}"] = values
    for name, values in headers.items():
        if not isinstance(values, list | None):
            raise ConfigError("`as-groups` and each of `as-user-extra` must be a list", "write it in [ ]")
        for value in map(str, filter(None, values or [])):
            if not (fields.get("as") and value.isprintable()):
                raise ConfigError(
                    "impersonation needs a user in `as`, and one line for each name", "correct it"
                )
            yield f"Impersonate-{name}", value


def _read_documents(paths: list[str], sources: Sources) -> list[tuple[Path, dict[str, Any]]]:
    # A pod has no kubeconfig, and need not pay for importing PyYAML.
    from reloader.kube.kubeconfig_yaml import read_document

    listed = [Path(os.path.expanduser(path)).absolute() for path in paths if path]  # noqa: PTH111
    chosen = [path for path in listed if os.access(path, os.F_OK)] or listed
    return [(path.parent, read_document(sources.read(path, may_be_pipe=True), path)) for path in chosen]


def _server(cluster: _Entry) -> str:
    server = str(cluster.fields.get("server") or "").strip().rstrip("/")
    server = server if "://" in server else f"https://{server}"
    url = urlsplit(server)
    if url.scheme not in ("http", "https") or not url.hostname or url.username or url.port == 0:
        raise ConfigError("the cluster's server is not a plain URL", "write it like https://host:6443")
    return url.geturl()


def _client_pair(user: _Entry) -> Pair | None:
    cert, key = "client-certificate", "client-key"
    values = {name: value for name in (cert, key) if (value := user.data_or_file(name)) is not None}
    return read_pair(values, PartNames(cert, key, None)) if values else None


def _file_token(user: _Entry) -> str:
    """Read `tokenFile`. As in kubectl, an unreadable file is no error if the user also has a `token`."""
    try:
        return (user.file("tokenFile") or b"").decode("utf-8-sig").strip()
    except ConfigError:
        if user.fields.get("token"):
            return ""
        raise


def _authorization(user: _Entry) -> str | None:
    fields = user.fields
    token = fields.get("token")
    if fields.get("tokenFile"):
        token = _file_token(user) or token or ""
    elif provider := fields.get("auth-provider"):
        # Spending the refresh token would void the one in the user's file, so kubectl must renew it.
        token = (provider.get("config") or {}).get("id-token", "")
    elif not token:
        login = f"{fields['username']}:{fields.get('password', '')}" if fields.get("username") else None
        return login and f"Basic {base64.b64encode(login.encode()).decode()}"
    token = str(token).strip()
    if not (token and token.isascii() and token.isprintable()):
        raise ConfigError("the user's token is empty, or is not one line of text", "write it again")
    return f"Bearer {token}"
