"""An SSLContext whose certificate can change while a server holds it.

Loading into a live context is unsafe: a mismatched pair breaks every handshake, a pair of another key
type leaves the old one in service, and a client CA cannot be taken out again. So the server gets a
facade, which hands each connection to a complete, freshly built context.
"""

import socket
import ssl
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

from cryptography import x509

from reloader.pki.pair import Pair
from reloader.tls.contexts import server_context

Configure = Callable[[ssl.SSLContext], object]


def _attribute(name: str) -> Any:
    def assign(self: "SwappingContext", value: object) -> None:
        self._remember(name, value, lambda context: setattr(context, name, value))

    return property(lambda self: getattr(self._active, name), assign)


def _method(name: str, *, adds: bool = False) -> Any:
    def call(self: "SwappingContext", *args: object, **kwargs: object) -> None:
        key = (name, repr((args, kwargs))) if adds else name
        self._remember(key, (args, kwargs), lambda context: getattr(context, name)(*args, **kwargs))

    return call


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
        self._material: tuple[Pair, Sequence[x509.Certificate]] | None = None
        self._active = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.lock = threading.RLock()

    def swap(self, pair: Pair, client_ca: Sequence[x509.Certificate] = ()) -> None:
        """Serve `pair` from the next connection on. On any failure, nothing changes."""
        with self.lock:
            context = server_context(pair, client_ca)
            if self._configure:
                self._configure(context)
            for _, apply in self._settings.values():
                apply(context)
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
        """Ignored. Some servers load the files into any context that they are given."""

    def _for_handshake(self) -> ssl.SSLContext:
        self._before_handshake()
        return self._active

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
    keylog_filename = _attribute("keylog_filename")
    maximum_version = _attribute("maximum_version")
    minimum_version = _attribute("minimum_version")
    num_tickets = _attribute("num_tickets")
    options = _attribute("options")
    post_handshake_auth = _attribute("post_handshake_auth")
    sni_callback = _attribute("sni_callback")
    verify_flags = _attribute("verify_flags")
    verify_mode = _attribute("verify_mode")
    load_dh_params = _method("load_dh_params")
    load_verify_locations = _method("load_verify_locations", adds=True)
    set_alpn_protocols = _method("set_alpn_protocols")
    set_ciphers = _method("set_ciphers")
    set_default_verify_paths = _method("set_default_verify_paths")
    set_ecdh_curve = _method("set_ecdh_curve")
