"""The four kinds of object that tell the API server which CAs to trust for a server."""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self
from urllib.parse import unquote

from reloader.errors import Fault, InvalidValue, Reason, ReloaderError, interpreting
from reloader.kube.resources import Object, Query, Resource
from reloader.pki.hosts import host_or_none, is_loopback

_ADMISSION = "admissionregistration.k8s.io"
VALIDATING = Resource(_ADMISSION, "validatingwebhookconfigurations", "ValidatingWebhookConfiguration")
MUTATING = Resource(_ADMISSION, "mutatingwebhookconfigurations", "MutatingWebhookConfiguration")
CRDS = Resource("apiextensions.k8s.io", "customresourcedefinitions", "CustomResourceDefinition")
API_SERVICES = Resource("apiregistration.k8s.io", "apiservices", "APIService")

#: An entry's name, its JSON Pointer, and the mapping there, which has `service` or `url`.
_Place = tuple[str, str, Object]


def _admission_webhooks(item: Object) -> Iterator[_Place]:
    for index, webhook in enumerate(item.get("webhooks") or []):
        yield webhook.get("name", ""), f"/webhooks/{index}/clientConfig", webhook["clientConfig"]


def _conversion_webhook(item: Object) -> Iterator[_Place]:
    conversion = (item.get("spec") or {}).get("conversion") or {}
    if config := (conversion.get("webhook") or {}).get("clientConfig"):
        yield "", "/spec/conversion/webhook/clientConfig", config


def _aggregated_server(item: Object) -> Iterator[_Place]:
    if (spec := item.get("spec") or {}).get("service"):
        yield "", "/spec", spec


@dataclass(frozen=True, kw_only=True)
class Kind:
    """The differences between the four kinds of object that have a caBundle."""

    #: The name in tables, which `resource_named` also accepts.
    short_name: str
    places: Callable[[Object], Iterator[_Place]]
    #: This says what happens to requests while the server is broken, if the entry fails closed.
    harm: str
    #: The `type` in the API server's admission metrics. Only these kinds have rules and a failure policy.
    admission_type: str | None = None
    #: The condition that the API server makes False when it finds such an object broken.
    condition: str | None = None
    #: Whether the API server proxies requests to the server, with a client certificate and over HTTP/2.
    is_aggregated: bool = False
    #: The number of objects to list at a time.
    page_size: int = 100


_REFUSED = "requests that it matches are refused (failurePolicy: Fail)"
#: helm/templates/_rbac.tpl has the same names.
KINDS = {
    VALIDATING: Kind(
        short_name="validating", places=_admission_webhooks, harm=_REFUSED, admission_type="validating"
    ),
    MUTATING: Kind(short_name="mutating", places=_admission_webhooks, harm=_REFUSED, admission_type="admit"),
    CRDS: Kind(
        short_name="crd",
        places=_conversion_webhook,
        harm="requests fail if they need a conversion between versions",
        condition="Established",
        page_size=20,  # One schema can be a megabyte of JSON, and ten times that once it is parsed.
    ),
    API_SERVICES: Kind(
        short_name="apiservice",
        places=_aggregated_server,
        harm="requests to this API fail, which can stall the deletion of namespaces",
        condition="Available",
        is_aggregated=True,
    ),
}
#: These keys make the objects large. A schema is dropped level by level, so it is never whole in memory.
_BULK = "properties", "openAPIV3Schema", "annotations", "fieldsV1", "rules"
_SPELLINGS = {
    "crds": CRDS,
    **{kind.short_name: resource for resource, kind in KINDS.items()},
    **{
        word + group: resource
        for resource in KINDS
        for word in (resource.kind.lower(), resource.plural)
        for group in ("", f".{resource.group}")
    },
}


def entries_query(resource: Resource, name: str | None = None) -> Query:
    """Select the objects of a kind that have entries, or one by name. Little else of each is kept."""

    def if_it_has_entries(item: Object) -> Object | None:
        with suppress(ReloaderError), interpreting(resource):
            return item if any(KINDS[resource].places(item)) else None
        return item  # It is malformed, which whoever reads its entries will report.

    every = Query(resource, keep=if_it_has_entries, page_size=KINDS[resource].page_size, page_bytes=2 * 2**20)
    return replace(Query.named(resource, name) if name else every, managed_fields=True, omit=_BULK)


def resource_named(word: str) -> Resource | None:
    """Return the kind that has this short name or kubectl spelling, or None."""
    return _SPELLINGS.get(word.strip().lower())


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
    #: The Service that is called, or None if the entry has a URL.
    service: ServicePort | None = None
    #: The port of the Service, or of the URL.
    port: int = 443
    #: Whether the API server verifies the server, which `insecureSkipTLSVerify` turns off.
    is_verified: bool = True
    #: The API server offers a webhook HTTP/1.1 alone, unless its URL is on loopback.
    offers_http2: bool = False
    #: The path that the API server requests.
    path: str = ""

    @property
    def server(self) -> tuple[object, ...]:
        """A key that is equal for the entries that reach the same replicas in the same way."""
        return self.service, self.host, self.port, self.offers_http2

    @property
    def fault(self) -> Fault | None:
        """The fault in a `url` that cannot be dialled. The API server stores one, and fails each call."""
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
        word, _, name = (part.strip() for part in text.partition("/"))
        resource = resource_named(word)
        if resource is None or name in ("", ".", "..") or any(c in name for c in "/% "):
            kinds = ", ".join(each.kind.lower() for each in KINDS)
            raise InvalidValue(f"{text!r} is not KIND/NAME", f"use one of the kinds {kinds}")
        return cls(resource, name)

    @property
    def kind(self) -> Kind:
        return KINDS[self.resource]

    @property
    def query(self) -> Query:
        return replace(Query.named(self.resource, self.name), managed_fields=True)

    def entries(self, item: Object) -> list[Entry]:
        """Return the entries of `item` whose server the API server verifies."""
        return [each for each in self.calls(item) if each.is_verified]

    def calls(self, item: Object) -> list[Entry]:
        """Return all the entries of `item`, even those with `insecureSkipTLSVerify`."""
        return [_entry(self.kind, *place) for place in self.kind.places(item)]

    def __str__(self) -> str:
        return f"{self.resource.kind.lower()}/{self.name}"


def _entry(kind: Kind, name: str, pointer: str, config: Object) -> Entry:
    ca_bundle = base64.b64decode(config.get("caBundle") or "")
    if called := config.get("service"):
        service = ServicePort(called["namespace"], called["name"], called.get("port") or 443)
        host, is_verified = f"{service.name}.{service.namespace}.svc", not config.get("insecureSkipTLSVerify")
        path = called.get("path", "")
        return Entry(
            name, pointer, host, ca_bundle, service, service.port, is_verified, kind.is_aggregated, path
        )
    host, port = _host_and_port(config["url"])
    path = "/" + config["url"].partition("://")[2].partition("/")[2]
    return Entry(name, pointer, host, ca_bundle, port=port, offers_http2=is_loopback(host), path=path)


def _host_and_port(url: str) -> tuple[str, int]:
    """Split a URL as Go does, with 0 for a port out of range. `urlsplit` raises on URLs that Go accepts."""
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
