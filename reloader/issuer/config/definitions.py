"""What the config file asks for."""

from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum, auto
from functools import cached_property
from typing import Self

from reloader.errors import InvalidValue
from reloader.kube.cabundles import Reference
from reloader.kube.resources import CONFIG_MAPS, SECRETS, Resource, is_namespace, is_object_name
from reloader.pki.hosts import names_for
from reloader.pki.keys import KeyType
from reloader.pki.pair import STANDARD, PartNames

BUNDLE_KEY = "ca-bundle.crt"
FOLLOW_WITHIN = timedelta(minutes=5)
#: The kubelet may have to deliver the CA, which takes it up to 90 s.
SETTLE = timedelta(seconds=100)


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
    #: Whether the config gives no duration.
    is_default: bool = False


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
    #: Whether the earlier CA stays first in the `ca` key while its own key lies beside it.
    keep_previous_ca: bool = False

    @property
    def purposes(self) -> tuple[Usage, ...]:
        return self.usages or (Usage.SERVER if self.hostnames else Usage.CLIENT,)

    @property
    def key_names(self) -> list[str]:
        """The Secret's keys that we write."""
        return [name for name in (self.keys.cert, self.keys.key, self.keys.ca) if name]

    def serves(self, host: str) -> bool:
        """Whether its leaf will do for a server that is called by this name."""
        return Usage.SERVER in self.purposes and any(name in self.hostnames for name in names_for(host))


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
class Address:
    """Any object of a definition. A config names each object once, so this also tells its part there."""

    resource: Resource
    namespace: str | None
    name: str

    @classmethod
    def of(cls, named: Name | Place) -> Self:
        """A bare name is a Secret's."""
        if isinstance(named, Name):
            return cls(SECRETS, named.namespace, named.name)
        if isinstance(named, BundleKey):
            return cls(named.resource, named.name.namespace, named.name.name)
        return cls(named.resource, None, named.name)

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    def __str__(self) -> str:
        return f"{self.resource.kind} {self.path}"


@dataclass(frozen=True)
class Definition:
    signer: Name
    profile: Profile
    places: tuple[Place, ...] = ()
    targets: tuple[Target, ...] = ()
    #: Whether the signer holds the user's CA, which is never written. Then `profile` is not used.
    is_external: bool = False
    #: How long every store holds a new CA before a leaf comes from that CA.
    settle: timedelta = SETTLE
    #: Whether to shake hands with the replicas behind the callers.
    observe: bool = True
    #: How long a replica may take to serve a new leaf.
    follow_within: timedelta = FOLLOW_WITHIN
    hand_back: bool = False
    #: False for a signer whose name the user did not choose. What it holds may then be anyone's.
    may_adopt: bool = True

    # The rest is for the library, and has no key in the config file.
    #: The injected objects that are left alone while they look like another program's.
    doubted: frozenset[Place] = frozenset()
    #: The injected objects that this process will make itself, so that their absence is no warning.
    awaited: frozenset[Place] = frozenset()

    @property
    def addresses(self) -> list[Address]:
        """The signer, then the bundles, then the targets."""
        named = [self.signer, *self.places, *(target.secret for target in self.targets)]
        return [Address.of(each) for each in named]

    @cached_property
    def servers(self) -> dict[str, list[Target]]:
        """The serving targets, by each of their names."""
        servers: dict[str, list[Target]] = {}
        for target in self.targets:
            for name in target.hostnames if Usage.SERVER in target.purposes else ():
                servers.setdefault(name, []).append(target)
        return servers

    def targets_for(self, host: str) -> list[Target]:
        """Those whose leaf will do for a server that is called by this name."""
        return [target for name in names_for(host) for target in self.servers.get(name, ())]
