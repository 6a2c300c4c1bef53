"""What of a request goes to the API server, and what of its reply comes back. Pure."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from multidict import CIMultiDict, MultiMapping

from reloader.proxy.auth.bearer import TOKEN_PROTOCOL
from reloader.proxy.auth.identity import Identity
from reloader.proxy.refusals import SERVER, Refusal, RefusalReason

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
# Not h2c: after that switch, the caller would write requests to the API server itself.
UPGRADES = ("websocket", "spdy/3.1")

_FORWARDED = frozenset(
    {
        "accept",
        "accept-encoding",
        "cache-control",
        "content-encoding",
        "content-type",
        "if-modified-since",
        "if-none-match",
        "kubectl-command",
        "kubectl-session",
        "range",
        "user-agent",
    }
)
_FORWARDED_IN_UPGRADES = _FORWARDED | {
    "origin",  # The API server refuses a WebSocket watch without one.
    "sec-websocket-extensions",
    "sec-websocket-key",
    "sec-websocket-protocol",
    "sec-websocket-version",
    "x-stream-protocol-version",
}
_NOT_RELAYED = frozenset(
    {
        "alt-svc",
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-connection",
        "set-cookie",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)
_TARGET = re.compile(r'/[!"$-~]*')  # Visible ASCII, and no fragment.


@dataclass(frozen=True)
class Outgoing:
    method: str
    #: The path and query, as the caller encoded them.
    target: str
    headers: CIMultiDict[str]
    is_upgrade: bool


def screen(method: str, target: str, headers: MultiMapping[str], identity: Identity) -> Outgoing:
    """Check a request, and return the one to make as `identity`. Raises Refusal."""
    if method not in METHODS:
        raise Refusal(RefusalReason.BAD_METHOD, f"the method must be one of {', '.join(METHODS)}")
    _check_target(target)
    if _items(headers, "Transfer-Encoding") not in ([], ["chunked"]):
        raise Refusal(RefusalReason.MALFORMED, "the only Transfer-Encoding is chunked")
    for_this_hop = _items(headers, "Connection")
    upgrade = _upgrade(headers) if "upgrade" in for_this_hop else None
    allowed = _FORWARDED_IN_UPGRADES if upgrade else _FORWARDED

    sent: CIMultiDict[str] = CIMultiDict()
    for name, value in headers.items():
        lower = name.lower()
        if lower.startswith("impersonate"):
            raise Refusal(
                RefusalReason.IMPERSONATION, "the proxy does not pass impersonation on; leave out --as"
            )
        if lower not in allowed or lower in for_this_hop:
            continue
        if not value.replace("\t", " ").isprintable():
            raise Refusal(RefusalReason.MALFORMED, f"the {lower} header is not text; send printable UTF-8")
        if lower == "sec-websocket-protocol":
            value = ", ".join(each.strip() for each in value.split(",") if TOKEN_PROTOCOL not in each.lower())
        if value:
            sent.add(name, value)
    if upgrade:
        sent.extend(Connection="Upgrade", Upgrade=upgrade)
    sent.extend(identity.headers)  # Last, so that nothing the caller sent can take them out.
    return Outgoing(method, target, sent, upgrade is not None)


def relayed(headers: MultiMapping[str]) -> CIMultiDict[str]:
    """Return a reply's headers, without cookies and those that concern only the upstream connection."""
    dropped = _NOT_RELAYED.union(_items(headers, "Connection"))
    if "Transfer-Encoding" in headers:
        dropped |= {"content-length"}
    kept = CIMultiDict([(name, value) for name, value in headers.items() if name.lower() not in dropped])
    kept.setdefault("Server", SERVER)
    return kept


def _check_target(target: str) -> None:
    if not _TARGET.fullmatch(target):
        raise Refusal(
            RefusalReason.MALFORMED, "the target must be a percent-encoded path, with no host or fragment"
        )
    # Where the API server is a path on a gateway, `..` would lead out of it.
    if ".." in re.split(r"[/\\;]", unquote(target.partition("?")[0])):
        raise Refusal(RefusalReason.MALFORMED, "the path has a `..` segment; send it resolved")


def _upgrade(headers: MultiMapping[str]) -> str:
    protocol = ",".join(headers.getall("Upgrade", ())).strip()
    if not protocol.isascii() or protocol.lower() not in UPGRADES:
        raise Refusal(RefusalReason.MALFORMED, "Upgrade must be websocket or SPDY/3.1")
    if "Transfer-Encoding" in headers or headers.get("Content-Length", "0") != "0":
        raise Refusal(RefusalReason.MALFORMED, "an upgrade cannot have a body; send that after the switch")
    return protocol


def _items(headers: MultiMapping[str], name: str) -> list[str]:
    return [item.strip().lower() for value in headers.getall(name, ()) for item in value.split(",")]
