"""What the config file asks for."""

from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum, auto
from typing import Self

from reloader.errors import InvalidValue
from reloader.kube.cabundles import Reference
from reloader.kube.resources import CONFIG_MAPS, Resource, is_namespace, is_object_name
from reloader.pki.keys import KeyType
from reloader.pki.pair import STANDARD, PartNames

BUNDLE_KEY = "ca-bundle.crt"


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


class Usage(StrEnum):
    SERVER = auto()
    CLIENT = auto()


@dataclass(frozen=True)
class Target:
    secret: Name
    profile: Profile
    #: Sorted, with IP addresses in their shortest form.
    hostnames: tuple[str, ...] = ()
    user: str = ""
    groups: tuple[str, ...] = ()
    keys: PartNames = STANDARD
    #: Empty for the usual one: a server if it has hostnames, else a client.
    usages: tuple[Usage, ...] = ()

    @property
    def purposes(self) -> tuple[Usage, ...]:
        return self.usages or (Usage.SERVER if self.hostnames else Usage.CLIENT,)


@dataclass(frozen=True)
class BundleKey:
    """The key of a ConfigMap or Secret that holds a bundle."""

    name: Name
    resource: Resource = CONFIG_MAPS
    key: str = BUNDLE_KEY

    def __str__(self) -> str:
        return f"{self.resource.kind.lower()}/{self.name}"


#: Where a bundle is kept. Its `str` is its name in `state.json`.
Place = BundleKey | Reference


@dataclass(frozen=True)
class Definition:
    signer: Name
    profile: Profile
    places: tuple[Place, ...] = ()
    targets: tuple[Target, ...] = ()
    #: Whether the signer holds the user's CA, which is never written. Then `profile` is not used.
    is_external: bool = False
