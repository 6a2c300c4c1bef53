"""Find a request's bearer token, where the API server would. Pure."""

import base64
import re
from contextlib import suppress

from multidict import MultiMapping

from reloader.proxy.refusals import Refusal, RefusalReason

#: Browsers cannot set Authorization on a WebSocket, so they pass their token as a subprotocol.
TOKEN_PROTOCOL = "base64url.bearer.authorization.k8s.io."

_BEARER = re.compile(r"bearer +([!-~]+) *", re.IGNORECASE | re.ASCII)


def bearer_token(headers: MultiMapping[str]) -> str:
    """Return the token from Authorization, or from a WebSocket's subprotocols. Raises Refusal."""
    if authorizations := headers.getall("Authorization", ()):
        found = _BEARER.fullmatch(authorizations[0])
        if not found or len(authorizations) > 1:
            raise Refusal(RefusalReason.BAD_TOKEN, "send one Authorization header, as `Bearer TOKEN`")
        return found[1]
    protocols = [each.strip() for each in ",".join(headers.getall("Sec-WebSocket-Protocol", ())).split(",")]
    encoded = [each.removeprefix(TOKEN_PROTOCOL) for each in protocols if each.startswith(TOKEN_PROTOCOL)]
    if not encoded or headers.get("Upgrade", "").lower() != "websocket":
        raise Refusal(RefusalReason.NO_CREDENTIAL, "show a client certificate or a bearer token")
    # The reply has to name one of the subprotocols, and that must not be the token.
    if len(encoded) == 1 and len(protocols) > 1 and (token := _decoded(encoded[0])):
        return token
    raise Refusal(
        RefusalReason.BAD_TOKEN, "offer one token, in base64url without padding, beside another subprotocol"
    )


def _decoded(text: str) -> str | None:
    with suppress(ValueError):
        if re.fullmatch(r"[-\w]+", text, re.ASCII):
            token = base64.urlsafe_b64decode(text + "==").decode()
            return token if re.fullmatch(r"[!-~]+", token) else None
    return None
