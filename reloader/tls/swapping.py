"""An SSLContext whose certificate can change while a server holds it.

Loading into a live context is unsafe: a mismatched pair breaks every handshake, a pair of another key
type leaves the old one in service, and a client CA cannot be taken out again. So the server gets a
facade, which hands each connection to a complete, freshly built context.

An `sni_callback` may choose a facade, and OpenSSL then goes by the facade's own certificate. If the callback
is on a facade too, `_ChoosingByName` puts the complete context in its place. For one on a plain context,
where we have no say, the facade also holds each pair, once a complete context has proved it.
"""

import logging
import os
import socket
import ssl
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from reloader.pki.certificate import Certificate
from reloader.pki.pair import Pair
from reloader.tls.contexts import as_file, server_context
from reloader.tls.forks import at_fork

log = logging.getLogger(__name__)

Configure = Callable[[ssl.SSLContext], object]


def _attribute(name: str) -> Any:
    def assign(self: "SwappingContext", value: object) -> None:
        self._remember(name, value, lambda context: setattr(context, name, value))

    return property(lambda self: getattr(self._active, name), assign)


def _method(name: str) -> Any:
    def call(self: "SwappingContext", *args: object, **kwargs: object) -> None:
        self._remember(name, (args, kwargs), lambda context: getattr(context, name)(*args, **kwargs))

    return call


def _loading(path: Path, content: bytes, load: Callable[[ssl.SSLContext, str], object]) -> Configure:
    """Return a setting that loads the file afresh, or its last good content if it is gone or unusable."""

    def apply(context: ssl.SSLContext) -> None:
        nonlocal content
        try:
            # A pipe can be read only once, and to open it again would block.
            latest = path.read_bytes() if path.is_file() else content
            with as_file(latest) as copy:
                load(context, copy)
            content = latest
        except OSError as error:
            with as_file(content) as copy:
                load(context, copy)
            log.warning("cannot load %s again (%s); keeping what it held before", path, error)

    return apply


class SwappingContext(ssl.SSLContext):
    """Servers set ALPN or client checks on the context they are given; every later context keeps those."""

    def __new__(cls, *_args: object, **_kwargs: object) -> Self:
        return super().__new__(cls, ssl.PROTOCOL_TLS_SERVER)

    def __init__(
        self, configure: Configure | None = None, before_handshake: Callable[[], object] = lambda: None
    ) -> None:
        self._configure = configure
        self._before_handshake = before_handshake
        self._settings: dict[Hashable, tuple[object, Configure]] = {}
        self._material: tuple[Pair, Sequence[Certificate]] | None = None
        self._active = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._new_lock()
        at_fork(after_in_child=self._new_lock)  # One of the parent's threads may have held the lock.

    def swap(self, pair: Pair, client_ca: Sequence[Certificate] = ()) -> None:
        """Serve `pair` from the next connection on. On any failure, nothing changes."""
        with self.lock:
            context = server_context(pair, client_ca)
            if self._configure:
                self._configure(context)
            for _, apply in self._settings.values():
                apply(context)
            if context.sni_callback:
                context.sni_callback = _ChoosingByName(context.sni_callback)
            with as_file(pair.cert_pem + pair.key_pem) as path:
                super().load_cert_chain(path)
            self._active, self._material = context, (pair, client_ca)

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        return self._for_handshake().wrap_bio(*args, **kwargs)

    def wrap_socket(self, sock: socket.socket, *args: Any, **kwargs: Any) -> ssl.SSLSocket:
        try:
            sock.getpeername()
        except OSError:
            # A listener wraps what it accepts with its own context, so that must be the facade.
            return super().wrap_socket(sock, *args, **kwargs)
        return self._for_handshake().wrap_socket(sock, *args, **kwargs)

    def load_cert_chain(self, *_args: object, **_kwargs: object) -> None:
        """Do nothing. Some servers load the files into any context that they are given."""

    def load_verify_locations(self, cafile: Any = None, capath: Any = None, cadata: Any = None) -> None:
        if cafile is not None:
            self._remember_file("cafile", cafile, ssl.SSLContext.load_verify_locations, adds=True)
        if cafile is None or capath is not None or cadata is not None:
            self._remember(
                ("load_verify_locations", repr((capath, cadata))),
                None,
                lambda context: context.load_verify_locations(None, capath, cadata),
            )

    def load_dh_params(self, path: Any, /) -> None:
        self._remember_file("load_dh_params", path, ssl.SSLContext.load_dh_params)

    @property
    def keylog_filename(self) -> Any:
        return self._active.keylog_filename

    @keylog_filename.setter
    def keylog_filename(self, path: Any) -> None:
        has_opened = False

        def apply(context: ssl.SSLContext) -> None:
            nonlocal has_opened
            try:
                context.keylog_filename = path
                has_opened = True
            except OSError as error:
                if not has_opened:
                    raise
                log.warning("cannot open the key log again (%s); going on without it", error)

        self._remember("keylog_filename", path, apply)

    @property
    def sni_callback(self) -> Any:
        found = self._active.sni_callback
        return found.callback if isinstance(found, _ChoosingByName) else found

    @sni_callback.setter
    def sni_callback(self, callback: Any) -> None:
        self._remember("sni_callback", callback, lambda context: setattr(context, "sni_callback", callback))

    def _new_lock(self) -> None:
        self.lock = threading.RLock()

    def _for_handshake(self) -> ssl.SSLContext:
        self._before_handshake()
        # gevent replaces the class in a forked worker, and an instance of the old one can then wrap nothing.
        if type(self._active) is not ssl.SSLContext:
            with self.lock:
                if self._material:
                    self.swap(*self._material)
        return self._active

    def _remember_file(
        self, name: str, file: Any, load: Callable[[ssl.SSLContext, str], object], *, adds: bool = False
    ) -> None:
        path = Path(os.fsdecode(file)).absolute()
        content = path.read_bytes()
        self._remember((name, path) if adds else name, (path, content), _loading(path, content, load))

    def _remember(self, key: Hashable, value: object, apply: Configure) -> None:
        with self.lock:
            before = self._settings
            if key in before and before[key][0] == value:
                return
            self._settings = before | {key: (value, apply)}
            try:
                if self._material:
                    self.swap(*self._material)
                else:
                    apply(self._active)
            except BaseException:
                self._settings = before
                raise

    check_hostname = _attribute("check_hostname")
    hostname_checks_common_name = _attribute("hostname_checks_common_name")
    maximum_version = _attribute("maximum_version")
    minimum_version = _attribute("minimum_version")
    num_tickets = _attribute("num_tickets")
    options = _attribute("options")
    post_handshake_auth = _attribute("post_handshake_auth")
    sslobject_class = _attribute("sslobject_class")
    sslsocket_class = _attribute("sslsocket_class")
    verify_flags = _attribute("verify_flags")
    verify_mode = _attribute("verify_mode")
    set_alpn_protocols = _method("set_alpn_protocols")
    set_ciphers = _method("set_ciphers")
    set_default_verify_paths = _method("set_default_verify_paths")
    set_ecdh_curve = _method("set_ecdh_curve")
    set_npn_protocols = _method("set_npn_protocols")


@dataclass(frozen=True)
class _ChoosingByName:
    """Wraps the user's `sni_callback`."""

    callback: Callable[..., int | None]

    def __call__(
        self, connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, first: ssl.SSLContext
    ) -> int | None:
        if (alert := self.callback(connection, name, first)) is not None:
            return alert
        if isinstance(connection.context, SwappingContext):
            chosen = connection.context._for_handshake()
            if chosen.verify_mode > first.verify_mode:  # OpenSSL would let the client in unchecked.
                log.error(
                    "refusing a handshake for %r: its context checks clients, and the one with the "
                    "sni_callback does not; give both a client_ca, or give each a port",
                    name,
                )
                return ssl.ALERT_DESCRIPTION_INTERNAL_ERROR
            connection.context = chosen
        return None


# Only newer Pythons have these, and servers ask with `hasattr`.
for _name in (
    "set_ciphersuites",
    "set_client_sigalgs",
    "set_groups",
    "set_psk_client_callback",
    "set_psk_server_callback",
    "set_server_sigalgs",
):
    if hasattr(ssl.SSLContext, _name):
        setattr(SwappingContext, _name, _method(_name))
