"""Turn a ManagedCertificate's keywords into a definition. A bad one is a ValueError that names it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from reloader.errors import InvalidValue
from reloader.issuer.config.definitions import SIGNER_DEFAULTS, TARGET_DEFAULTS, Definition, Name, Target
from reloader.issuer.config.parse import parse_hostname, parse_service, service_hosts
from reloader.kube.cabundles import Reference
from reloader.pki.pair import CA, PartNames
from reloader.tls import keywords

_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """The keywords that say what to issue. They become a definition once the namespace is known."""

    secret: str
    ca_secret: str | None
    services: tuple[str, ...]
    hostnames: tuple[str, ...]
    inject: tuple[str, ...]
    lifetime: timedelta | None
    ca_lifetime: timedelta | None
    keys: PartNames
    settle: timedelta

    def definition(self, namespace: str) -> Definition:
        if not (self.services or self.hostnames):
            raise ValueError("the certificate would have no names; give service= or hostnames=")
        if self.secret == self.ca_secret:
            raise ValueError(f"secret: {self.secret!r} is already used by ca_secret; name each Secret once")
        hostnames = set(_each("hostnames", self.hostnames, parse_hostname))
        for service in _each("service", self.services, lambda text: parse_service(text, namespace)):
            hostnames |= service_hosts(service.name, service.namespace)
        places = tuple(dict.fromkeys(_each("inject", self.inject, Reference.parse)))
        with _blaming("cert_name, key_name"):
            keys = PartNames.checked(self.keys.cert, self.keys.key, CA)
        with _blaming("lifetime"):
            profile = TARGET_DEFAULTS.profile(self.lifetime)
        with _blaming("ca_secret"):
            signer = Name.parse(self.ca_secret or f"{self.secret}-ca", namespace)
        with _blaming("ca_lifetime"):
            definition = Definition(
                signer,
                SIGNER_DEFAULTS.profile(self.ca_lifetime),
                places,
                (Target(Name(namespace, self.secret), profile, tuple(sorted(hostnames)), keys=keys),),
                settle=self.settle,
                observe=False,
                adopt=self.ca_secret is not None,
            )
            definition.validate()
        return definition


def _each(keyword: str, values: Sequence[str], parse: Callable[[str], _T]) -> list[_T]:
    return [keywords.text(f"{keyword}[{index}]", value.strip(), parse) for index, value in enumerate(values)]


@contextmanager
def _blaming(keyword: str) -> Iterator[None]:
    try:
        yield
    except InvalidValue as error:
        raise ValueError(f"{keyword}: {error}") from None
