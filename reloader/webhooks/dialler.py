"""Shake hands with endpoints, and say what each result means for the API server's own calls.

Each endpoint is dialled once, and is sent no request.
"""

import asyncio
import socket
from dataclasses import replace
from typing import Self

from yarl import URL

from reloader.errors import CertificateError, Fault, Reason, ReloaderError
from reloader.kube.cabundles import Entry
from reloader.kube.client import Client
from reloader.kube.failures import ApiError
from reloader.kube.portforward import forward
from reloader.pki.certificate import parse_chain
from reloader.pki.loading import UNPARSABLE
from reloader.pki.paths import refused_anywhere
from reloader.tls.handshake import TIMEOUT_SECONDS, TOO_MUCH, Handshake, connect, shake_hands
from reloader.trust.chain import Chain
from reloader.webhooks.routes import Endpoint, Route
from reloader.webhooks.served import Answer

#: At most this many endpoints are dialled at a time, unless the caller says otherwise.
SOCKETS = 128
IN_A_POD = "run this in a pod"
_FROM_THERE = "run this from where the API server's network is in reach"
_NOT_TLS = "WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG"
#: Go sends the first if it has no certificate, and the second if its GetCertificate fails.
_NO_CERTIFICATE = "UNRECOGNIZED_NAME", "ALERT_INTERNAL_ERROR"
_NOTHING_IN_COMMON = "ALERT_HANDSHAKE_FAILURE", "INSUFFICIENT_SECURITY"
_OLD_VERSION = "PROTOCOL_VERSION", "UNSUPPORTED_PROTOCOL"


class Dialler:
    """Makes one round of handshakes. Leaving it ends those that are still under way."""

    def __init__(self, client: Client, *, is_inside: bool, sockets: int = SOCKETS) -> None:
        """Unless `is_inside`, a pod is reached by a port-forward, since its address may lead elsewhere."""
        self._client, self._is_inside = client, is_inside
        self._dials: dict[tuple[Endpoint, str, bool], asyncio.Task[Answer]] = {}
        self._read: dict[tuple[Handshake, int], Answer] = {}
        self._turn = asyncio.Lock()
        # Out of descriptors, we would report a healthy endpoint as out of reach.
        self._sockets = asyncio.Semaphore(sockets)
        self._shares_loopback: bool | None = False if is_inside else None
        self._asking = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if running := [dial for dial in self._dials.values() if dial.cancel()]:
            await asyncio.wait(running)

    async def answers(self, entry: Entry, route: Route) -> dict[Endpoint, Answer]:
        dials = {endpoint: self._once(endpoint, entry) for endpoint in route.endpoints}
        # Shielded, since other entries may wait for the same handshake.
        return {endpoint: await asyncio.shield(dial) for endpoint, dial in dials.items()}

    def _once(self, endpoint: Endpoint, entry: Entry) -> asyncio.Task[Answer]:
        key = replace(endpoint, is_ready=True), entry.host, entry.offers_http2
        if key not in self._dials:
            self._dials[key] = asyncio.create_task(self._dial(*key))
        return self._dials[key]

    async def _dial(self, endpoint: Endpoint, host: str, offers_http2: bool) -> Answer:
        if endpoint.is_external and endpoint.is_loopback and not await self._is_beside_api_server():
            cause = "it is on the control plane's own loopback, which cannot be reached from here"
            return Answer(fault=Fault(Reason.CONTROL_PLANE, cause, "nothing, if your provider runs it"))
        is_direct = self._is_inside or endpoint.is_external
        if not (is_direct or endpoint.pod):
            cause = "it is not a pod, so no port-forward leads there"
            return Answer(fault=Fault(Reason.UNREACHABLE, cause, IN_A_POD))
        # One starts in each turn of the event loop. If all started in one, they would advance in step, and on
        # a slow machine our own work on the others would use up each one's time.
        async with self._turn:
            await asyncio.sleep(0)
        namespace, _, pod = (endpoint.pod or "").partition("/")
        address, port = endpoint.address, endpoint.port
        connection = connect(address, port) if is_direct else forward(self._client, namespace, pod, port)
        try:
            async with self._sockets, asyncio.timeout(TIMEOUT_SECONDS), connection as stream:
                handshake = await shake_hands(stream, host, offers_http2=offers_http2)
        except ApiError as error:
            return _not_forwarded(error, endpoint)
        except OSError as error:
            return _not_reached(error, endpoint)
        except ValueError:  # From the IDNA codec, for a label that is empty or too long.
            fault = Fault(Reason.UNREACHABLE, "that is no host name", "correct it")
            return Answer(fault=fault, is_certain=True)
        # Replicas that serve one chain share its object, and so the work of verifying it.
        if (handshake, endpoint.port) not in self._read:
            self._read[handshake, endpoint.port] = _read_handshake(handshake, endpoint)
        return self._read[handshake, endpoint.port]

    async def _is_beside_api_server(self) -> bool:
        async with self._asking:
            if self._shares_loopback is None:
                self._shares_loopback = await shares_loopback(self._client)
            return self._shares_loopback


def _read_handshake(handshake: Handshake, endpoint: Endpoint) -> Answer:
    if not handshake.chain:
        return _without_a_chain(handshake.failure or "no certificate", endpoint)
    try:
        sent = parse_chain(handshake.chain)
    except CertificateError as error:
        return Answer(fault=error.fault, is_certain=True)
    try:
        chain = Chain(sent)
        _ = chain.info
    except (CertificateError, *UNPARSABLE):
        flaw = refused_anywhere(sent)
        unread = Fault(
            Reason.UNVERIFIABLE, "we cannot read its leaf", "see docs/concepts.md#which-chains-are-trusted"
        )
        return Answer(fault=flaw or unread, is_certain=flaw is not None)
    if handshake.failure is None:
        return Answer(chain, is_finished=True)
    cause = f"it broke off after showing its leaf ({handshake.failure}), as if it wants a client certificate"
    remedy = "check that the API server's admission configuration gives it one"
    return Answer(chain, Fault(Reason.HANDSHAKE_FAILED, cause, remedy), is_finished=handshake.is_finished)


def _without_a_chain(failure: str, endpoint: Endpoint) -> Answer:
    """Interpret OpenSSL's name for a failure. Where OpenSSL and Go differ, the API server may pass."""

    def failed(cause: str, remedy: str, *, is_certain: bool = True) -> Answer:
        return Answer(fault=Fault(Reason.HANDSHAKE_FAILED, cause, remedy), is_certain=is_certain)

    if failure in _NOT_TLS:
        return failed(f"port {endpoint.port} does not speak TLS", "point the call at the server's TLS port")
    if failure.endswith(_NO_CERTIFICATE):
        cause = f"the server has no certificate to serve ({failure})"
        return Answer(fault=Fault(Reason.MISSING, cause, "see its log for why"), is_certain=True)
    if failure.endswith(_OLD_VERSION):
        return failed(f"the server has no version of TLS from 1.2 on ({failure})", "turn on TLS 1.2 or 1.3")
    # Python 3.11 has no name for this alert, and passes on OpenSSL's text.
    if "no application protocol" in failure.lower().replace("_", " "):
        cause = "the server does not offer HTTP/1.1, and the API server calls a webhook with nothing else"
        return failed(cause, "add `http/1.1` to the server's ALPN protocols")
    if failure in ("EXCESSIVE_MESSAGE_SIZE", TOO_MUCH):
        cause = "its chain is over the 100 KiB that we read, and the API server may read more"
        return Answer(fault=Fault(Reason.UNVERIFIABLE, cause, "serve a shorter chain"))
    if failure.endswith(_NOTHING_IN_COMMON):
        cause = f"the server has no certificate, or no cipher or key exchange in common with us ({failure})"
        remedy = "see its log; if it wants a post-quantum key exchange, the API server may have that"
        return failed(cause, remedy, is_certain=False)
    # A mesh or a firewall may hang up on us, and not on the API server.
    is_hang_up = not failure.isupper() or "EOF" in failure
    return failed(f"the handshake failed ({failure})", "see the server's log", is_certain=not is_hang_up)


def _not_forwarded(error: ApiError, endpoint: Endpoint) -> Answer:
    if error.reason is Reason.NOT_LISTENING:
        return replace(_not_listening(endpoint), was_forwarded=True)
    if error.reason is Reason.FORBIDDEN:
        remedy = f'grant the verbs "get" and "create" on "pods/portforward", or {IN_A_POD}'
        return Answer(fault=Fault(error.reason, "you may not port-forward to it", remedy))
    return Answer(fault=replace(error.fault, remedy=f"try `kubectl port-forward`, or {IN_A_POD}"))


def _not_reached(error: OSError, endpoint: Endpoint) -> Answer:
    if isinstance(error, ConnectionRefusedError) and not endpoint.is_external:
        return _not_listening(endpoint)
    if isinstance(error, TimeoutError):
        why = f"no handshake in {TIMEOUT_SECONDS:g} s"
    elif isinstance(error, ConnectionRefusedError):
        why = "connection refused"
    else:
        why = error.strerror or str(error)
    remedy = _FROM_THERE if endpoint.is_external else "see whether it hangs, or a NetworkPolicy keeps us out"
    return Answer(fault=Fault(Reason.UNREACHABLE, f"it is out of reach from here ({why})", remedy))


def _not_listening(endpoint: Endpoint) -> Answer:
    remedy = "check the Service's `targetPort`, and that the webhook's server is turned on"
    fault = Fault(Reason.NOT_LISTENING, f"nothing listens on port {endpoint.port}", remedy)
    return Answer(fault=fault, is_certain=True)


async def shares_loopback(client: Client) -> bool:
    """Whether the API server's loopback is ours. Managed control planes register webhooks there.

    The kubeconfig's host alone does not tell, since kind and SSH tunnels put a far server on 127.0.0.1.
    """
    try:
        addresses = await client.server_addresses()
        hosts = [URL(client.transport.credentials.server).host, *(URL(f"//{one}").host for one in addresses)]
    except (ReloaderError, ValueError):
        return False
    return bool(addresses) and await asyncio.to_thread(lambda: all(map(_is_ours, hosts)))


def _is_ours(host: str | None) -> bool:
    """Whether a host is this machine, whose addresses are the only ones that can be bound."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(host or "", 0, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as trial:
            trial.bind(address)
    except (OSError, ValueError):
        return False
    return True
