"""The four kinds of object that tell the API server which CAs to trust for a server."""

import base64
import re
from dataclasses import dataclass, replace
from typing import Self
from urllib.parse import unquote

from reloader.errors import Fault, InvalidValue, Reason
from reloader.kube.resources import Object, Query, Resource
from reloader.pki.hosts import host_or_none

_ADMISSION = "admissionregistration.k8s.io"
VALIDATING = Resource(_ADMISSION, "validatingwebhookconfigurations", "ValidatingWebhookConfiguration")
MUTATING = Resource(_ADMISSION, "mutatingwebhookconfigurations", "MutatingWebhookConfiguration")
CRDS = Resource("apiextensions.k8s.io", "customresourcedefinitions", "CustomResourceDefinition")
API_SERVICES = Resource("apiregistration.k8s.io", "apiservices", "APIService")

KINDS = (VALIDATING, MUTATING, CRDS, API_SERVICES)
#: For where there is little room. They can be read back.
SHORT_NAMES = {VALIDATING: "validating", MUTATING: "mutating", CRDS: "crd", API_SERVICES: "apiservice"}
_SPELLINGS = {
    "crds": CRDS,
    **{word: kind for kind, word in SHORT_NAMES.items()},
    **{
        word + group: kind
        for kind in KINDS
        for word in (kind.kind.lower(), kind.plural)
        for group in ("", f".{kind.group}")
    },
}


@dataclass(frozen=True)
class ServicePort:
    namespace: str
    name: str
    port: int

    def __str__(self) -> str:
        return f"Service {self.namespace}/{self.name}"


@dataclass(frozen=True)
class Entry:
    """One caBundle in an object."""

    #: The webhook's name. It is empty in the kinds that have one entry only.
    name: str
    #: The JSON Pointer of the mapping that holds, or would hold, `caBundle`.
    pointer: str
    #: The name that the API server expects the server's certificate to cover.
    host: str
    ca_bundle: bytes
    #: None if the server is called by its URL.
    service: ServicePort | None = None
    #: The port of the Service, or of the URL.
    port: int = 443
    #: False under `insecureSkipTLSVerify`.
    is_verified: bool = True

    @property
    def fault(self) -> Fault | None:
        """Why its `url` cannot be dialled. The API server stores such a URL, and then fails each call."""
        if self.service:
            return None
        address = self.host.partition("%")[0]  # Without an IPv6 zone.
        if not self.port:
            cause = "the port of its `url` is out of range"
        elif "]" in address or (address.isascii() and host_or_none(address) is None):
            cause = f"{self.host[:80]!r}, in its `url`, is no host name"
        else:
            return None
        return Fault(Reason.UNREACHABLE, cause, "correct the webhook's `url`")


@dataclass(frozen=True)
class Reference:
    resource: Resource
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `KIND/NAME` as kubectl spells it. Raises InvalidValue."""
        kind, _, name = (part.strip() for part in text.partition("/"))
        if kind.lower() not in _SPELLINGS or name in ("", ".", "..") or any(c in name for c in "/% "):
            kinds = ", ".join(each.kind.lower() for each in KINDS)
            raise InvalidValue(f"{text!r} is not KIND/NAME", f"use one of the kinds {kinds}")
        return cls(_SPELLINGS[kind.lower()], name)

    @property
    def query(self) -> Query:
        return replace(Query.named(self.resource, self.name), managed_fields=True)

    def entries(self, item: Object) -> list[Entry]:
        """The places in `item` where the API server calls a server and verifies it."""
        return [each for each in self.calls(item) if each.is_verified]

    def calls(self, item: Object) -> list[Entry]:
        """The same, and those where it does not verify."""
        spec = item.get("spec") or {}
        if self.resource is API_SERVICES:
            return [_entry("", "/spec", spec)] if spec.get("service") else []
        if self.resource is CRDS:
            config = ((spec.get("conversion") or {}).get("webhook") or {}).get("clientConfig")
            return [_entry("", "/spec/conversion/webhook/clientConfig", config)] if config else []
        return [
            _entry(each.get("name", ""), f"/webhooks/{index}/clientConfig", each["clientConfig"])
            for index, each in enumerate(item.get("webhooks") or [])
        ]

    def __str__(self) -> str:
        return f"{self.resource.kind.lower()}/{self.name}"


def _entry(name: str, pointer: str, config: Object) -> Entry:
    ca_bundle = base64.b64decode(config.get("caBundle") or "")
    if called := config.get("service"):
        service = ServicePort(called["namespace"], called["name"], called.get("port") or 443)
        host, is_verified = f"{service.name}.{service.namespace}.svc", not config.get("insecureSkipTLSVerify")
        return Entry(name, pointer, host, ca_bundle, service, service.port, is_verified)
    host, port = _host_and_port(config["url"])
    return Entry(name, pointer, host, ca_bundle, port=port)


def _host_and_port(url: str) -> tuple[str, int]:
    """As Go splits them, with 0 for a port out of range. `urlsplit` raises on URLs that Go accepts."""
    authority = unquote(url.partition("://")[2].partition("/")[0]).lower()
    host, colon, digits = authority.rpartition(":")
    if not (colon and re.fullmatch("[0-9]*", digits)):
        host, digits = authority, ""
    if host.startswith("[") and host.endswith("]"):
        host = host[1:-1]
    if not digits:
        return host, 443
    digits = digits.lstrip("0") or "0"
    return host, int(digits) if len(digits) <= 5 and int(digits) <= 65535 else 0
