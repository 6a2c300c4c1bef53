"""Shake hands with endpoints: each once, as many at a time as we can, and with no request."""

import asyncio
import resource
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from reloader.audit.facts import Answer
from reloader.errors import CertificateError, Fault, Reason
from reloader.kube.client import Client
from reloader.kube.failures import ApiError
from reloader.kube.portforward import forward
from reloader.kube.routes import Endpoint
from reloader.pki.go.der import Malformed
from reloader.pki.loading import UNPARSABLE
from reloader.pki.paths import refused_anywhere
from reloader.tls.probe import TIMEOUT_SECONDS, Handshake, Stream, shake_hands
from reloader.trust.chain import Chain

_IN_A_POD = "run the audit in a pod"
_FROM_THERE = "run the audit from where the API server's network is in reach"


class Dialler:
    def __init__(self, client: Client, *, is_inside: bool) -> None:
        """Outside the cluster a pod's address means nothing, or means some other machine."""
        self._client, self._is_inside = client, is_inside
        self._dials: dict[tuple[Endpoint, str], asyncio.Future[Answer]] = {}
        self._turn = asyncio.Lock()
        # Out of descriptors, we would report a healthy endpoint as out of reach.
        self._sockets = asyncio.Semaphore(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)

    def dial(self, endpoint: Endpoint, host: str) -> asyncio.Future[Answer]:
        key = replace(endpoint, is_ready=True), host
        if key not in self._dials:
            self._dials[key] = asyncio.ensure_future(self._dial(*key))
        return self._dials[key]

    async def _dial(self, endpoint: Endpoint, host: str) -> Answer:
        is_direct = self._is_inside or endpoint.is_external
        if not (is_direct or endpoint.pod):
            cause = "it is not a pod, so no port-forward leads there"
            return Answer(fault=Fault(Reason.UNREACHABLE, cause, _IN_A_POD))
        namespace, _, pod = (endpoint.pod or "").partition("/")
        # One starts in each turn of the event loop. If all started in one, they would advance in step, and on
        # a slow machine our own work on the others would use up each one's time.
        async with self._turn:
            await asyncio.sleep(0)
        try:
            async with (
                self._sockets,
                asyncio.timeout(TIMEOUT_SECONDS),
                _connect(endpoint)
                if is_direct
                else forward(self._client, namespace, pod, endpoint.port) as stream,
            ):
                handshake = await shake_hands(stream, host)
        except ApiError as error:
            return _not_forwarded(error, endpoint)
        except OSError as error:
            return _not_reached(error, endpoint)
        except ValueError:  # From the IDNA codec, for a label that is empty or too long.
            return Answer(
                fault=Fault(Reason.UNREACHABLE, "that is no host name", "correct it"), is_certain=True
            )
        return _read(handshake, endpoint)


@dataclass(frozen=True)
class _Socket:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def read(self) -> bytes:
        return await self.reader.read(65536)

    async def write(self, data: bytes) -> None:
        self.writer.write(data)


@asynccontextmanager
async def _connect(endpoint: Endpoint) -> AsyncIterator[Stream]:
    reader, writer = await asyncio.open_connection(endpoint.address, endpoint.port)
    try:
        yield _Socket(reader, writer)
    finally:
        writer.close()


def _read(handshake: Handshake, endpoint: Endpoint) -> Answer:
    failure = handshake.failure
    if not handshake.chain:
        if failure in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG"):
            cause, remedy = (
                f"port {endpoint.port} does not speak TLS",
                "point the call at the server's TLS port",
            )
        else:
            cause, remedy = (
                f"the handshake failed ({failure})",
                "see the server's log; it needs TLS 1.2 or later",
            )
        # A mesh or a firewall may hang up on us, and not on the API server.
        is_hang_up = not (failure or "").isupper() or "EOF" in (failure or "")
        return Answer(fault=Fault(Reason.HANDSHAKE_FAILED, cause, remedy), is_certain=not is_hang_up)
    try:
        chain = Chain(handshake.chain)
        _ = chain.info
    except (CertificateError, Malformed, *UNPARSABLE):
        flaw = refused_anywhere(handshake.chain)
        unread = Fault(Reason.UNVERIFIABLE, "we cannot read its leaf", "see docs/verdict.md")
        return Answer(fault=flaw or unread, is_certain=flaw is not None)
    if failure is None:
        return Answer(chain)
    cause = f"it broke off after showing its leaf ({failure}), as if it wants a client certificate"
    remedy = "check that the API server's admission configuration gives it one"
    return Answer(chain, Fault(Reason.HANDSHAKE_FAILED, cause, remedy))


def _not_listening(endpoint: Endpoint) -> Answer:
    remedy = "check the Service's `targetPort`, and that the webhook's server is turned on"
    return Answer(
        fault=Fault(Reason.NOT_LISTENING, f"nothing listens on port {endpoint.port}", remedy), is_certain=True
    )


def _not_forwarded(error: ApiError, endpoint: Endpoint) -> Answer:
    if error.reason is Reason.NOT_LISTENING:
        return replace(_not_listening(endpoint), was_forwarded=True)
    if error.reason is Reason.FORBIDDEN:
        remedy = f'grant the verbs "get" and "create" on "pods/portforward", or {_IN_A_POD}'
        return Answer(fault=Fault(error.reason, "you may not port-forward to it", remedy))
    return Answer(fault=replace(error.fault, remedy=f"try `kubectl port-forward`, or {_IN_A_POD}"))


def _not_reached(error: OSError, endpoint: Endpoint) -> Answer:
    if isinstance(error, ConnectionRefusedError) and not endpoint.is_external:
        return _not_listening(endpoint)
    if isinstance(error, TimeoutError):
        why = f"no handshake in {TIMEOUT_SECONDS:g} s"
    else:
        why = (
            "connection refused"
            if isinstance(error, ConnectionRefusedError)
            else error.strerror or str(error)
        )
    remedy = _FROM_THERE if endpoint.is_external else "see whether it hangs, or a NetworkPolicy keeps us out"
    return Answer(fault=Fault(Reason.UNREACHABLE, f"it is out of reach from here ({why})", remedy))
