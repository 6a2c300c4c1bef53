"""What the config file asks for."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from reloader.errors import InvalidValue
from reloader.kube.cabundles import Reference
from reloader.kube.resources import is_namespace, is_object_name
from reloader.pki.keys import KeyType


@dataclass(frozen=True)
class Name:
    """Where a Secret, ConfigMap or Service lives."""

    namespace: str
    name: str

    @classmethod
    def parse(cls, text: str, default_namespace: str) -> Self:
        """Read `NAMESPACE/NAME` or `NAME`. Raises InvalidValue."""
        namespace, slash, name = text.rpartition("/")
        if not is_object_name(name) or (slash and not is_namespace(namespace)):
            raise InvalidValue(
                f"{text[:80]!r} is not NAMESPACE/NAME or NAME", "use lower-case letters, digits, '-' and '.'"
            )
        return cls(namespace or default_namespace, name)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(frozen=True)
class Profile:
    lifetime: timedelta
    refresh: timedelta
    key: KeyType = KeyType.ECDSA_P256


@dataclass(frozen=True)
class Target:
    """A serving certificate if it has hostnames, else a client certificate."""

    secret: Name
    profile: Profile
    #: Sorted, with IP addresses in their shortest form.
    hostnames: tuple[str, ...] = ()
    user: str = ""
    groups: tuple[str, ...] = ()


#: Where a bundle is kept: a ConfigMap, or an object with caBundles.
Place = Name | Reference


@dataclass(frozen=True)
class Definition:
    signer: Name
    profile: Profile
    places: tuple[Place, ...] = ()
    targets: tuple[Target, ...] = ()
