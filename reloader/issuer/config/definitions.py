"""A definition is one signer with the bundles and targets that follow it. This is what it may ask for."""

from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum, auto
from functools import cached_property
from typing import NamedTuple, Self

from reloader.durations import brief_duration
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
SHORTEST_LIFETIME, SHORTEST_REFRESH = timedelta(seconds=5), timedelta(seconds=1)
#: A CA stays in the bundles until it expires, so they hold lifetime / refresh of them.
MAX_OVERLAP = 100


class InvalidSetting(InvalidValue):
    """A rule is broken. `setting` is the key that breaks it, such as `signer.lifetime`."""

    def __init__(self, setting: str, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.setting = setting


@dataclass(frozen=True)
class Name:
    """The namespace and name of a Secret, ConfigMap or Service."""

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
    """How long a certificate lasts, at what age it is renewed, and which kind of key it has."""

    lifetime: timedelta
    refresh: timedelta
    key: KeyType = KeyType.ECDSA_P256
    #: Whether the config gives no duration. Then an existing certificate keeps the ones it was issued with.
    is_default: bool = False


class Defaults(NamedTuple):
    lifetime: timedelta
    #: The lifetime if the config gives only `refresh` or `renewBefore`.
    short_lifetime: timedelta
    #: The share of the lifetime after which a certificate is renewed.
    refresh_share: float

    def profile(
        self,
        lifetime: timedelta | None = None,
        refresh: timedelta | None = None,
        renew_before: timedelta | None = None,
        key: KeyType | None = None,
    ) -> Profile:
        """Fill in what is not given. Raises InvalidSetting."""
        is_default = lifetime is None and refresh is None and renew_before is None
        if lifetime is None:
            lifetime = self.lifetime if is_default else self.short_lifetime
        if lifetime < SHORTEST_LIFETIME:
            raise InvalidSetting(
                "lifetime", "is too short", f"the least is {brief_duration(SHORTEST_LIFETIME)}"
            )
        if renew_before is not None:
            if refresh is not None:
                raise InvalidSetting("renewBefore", "says the same as `refresh`", "keep one of them")
            refresh = lifetime - renew_before
        elif refresh is None:
            refresh = timedelta(seconds=round(lifetime.total_seconds() * self.refresh_share))
        if not SHORTEST_REFRESH <= refresh <= lifetime:
            raise InvalidSetting(
                "refresh" if renew_before is None else "renewBefore",
                f"must give a refresh between 1s and the lifetime, {brief_duration(lifetime)}",
                "change it, or the lifetime",
            )
        return Profile(lifetime, refresh, key or KeyType.ECDSA_P256, is_default)


SIGNER_DEFAULTS = Defaults(timedelta(days=365), timedelta(days=30), 2 / 3)
TARGET_DEFAULTS = Defaults(timedelta(days=90), timedelta(days=7), 1 / 2)


class Usage(StrEnum):
    SERVER = auto()
    CLIENT = auto()


@dataclass(frozen=True)
class Target:
    """A Secret that gets a leaf from the signer."""

    secret: Name
    profile: Profile
    #: They are sorted, and IP addresses are in their shortest form.
    hostnames: tuple[str, ...] = ()
    user: str = ""
    groups: tuple[str, ...] = ()
    keys: PartNames = STANDARD
    #: This is empty for the default, which is a server if there are hostnames and otherwise a client.
    usages: tuple[Usage, ...] = ()
    #: Whether the earlier CA stays first in the `ca` key while its private key is in the same Secret.
    keep_previous_ca: bool = False

    @property
    def purposes(self) -> tuple[Usage, ...]:
        return self.usages or (Usage.SERVER if self.hostnames else Usage.CLIENT,)

    @property
    def key_names(self) -> list[str]:
        """The keys of the Secret that the issuer writes."""
        return [name for name in (self.keys.cert, self.keys.key, self.keys.ca) if name]

    def serves(self, host: str) -> bool:
        """Whether a leaf issued for this target is valid for a server at `host`."""
        return Usage.SERVER in self.purposes and any(name in self.hostnames for name in names_for(host))


@dataclass(frozen=True)
class BundleKey:
    """The key of a ConfigMap or Secret that holds a bundle."""

    name: Name
    resource: Resource = CONFIG_MAPS
    key: str = BUNDLE_KEY

    def __str__(self) -> str:
        return f"{self.resource.kind.lower()}/{self.name}"


#: A place is the `bundle`, or an object in `inject`. Its `str` is its name in `state.json`.
Place = BundleKey | Reference


@dataclass(frozen=True)
class ObjectKey:
    """The kind, namespace and name of any object in a definition. A config names each object only once."""

    resource: Resource
    namespace: str | None
    name: str

    @classmethod
    def of(cls, named: Name | Place) -> Self:
        """Return the address of a place, or of the Secret with this name."""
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
    #: Whether the signer Secret holds the user's CA, and is never written. Then `profile` is not used.
    is_external: bool = False
    #: How long every trust store must hold a new CA before a leaf comes from that CA.
    settle: timedelta = SETTLE
    #: Whether to shake hands with the replicas behind the callers.
    observe: bool = True
    #: How long a replica may take to serve a new leaf.
    follow_within: timedelta = FOLLOW_WITHIN
    hand_back: bool = False
    #: This is `signer.adopt`. If it is false, the signer Secret must be absent, empty or ours.
    adopt: bool = True

    def validate(self) -> None:
        """Raise InvalidSetting if the settings contradict each other."""
        lifetime, refresh = self.profile.lifetime, self.profile.refresh
        remedy = f"raise it, or lower the settle time from {brief_duration(self.settle)}"
        if lifetime < 3 * self.settle:
            raise InvalidSetting("signer.lifetime", "must be at least three times the settle time", remedy)
        if refresh <= self.settle:
            raise InvalidSetting("signer.refresh", "must be longer than the settle time", remedy)
        if lifetime > MAX_OVERLAP * refresh:
            cause = f"would keep over {MAX_OVERLAP} CAs in the bundles"
            raise InvalidSetting("signer.refresh", cause, "raise it, or lower the lifetime")
        if self.hand_back and self.is_external:
            remedy = "take the definition out instead, since your CA stays in the bundles"
            raise InvalidSetting("handBack", "does not apply to an external CA", remedy)

    @property
    def addresses(self) -> list[ObjectKey]:
        """The signer comes first, then the bundles, then the targets."""
        named = [self.signer, *self.places, *(target.secret for target in self.targets)]
        return [ObjectKey.of(each) for each in named]

    @cached_property
    def servers(self) -> dict[str, list[Target]]:
        """The serving targets, by each of their hostnames."""
        servers: dict[str, list[Target]] = {}
        for target in self.targets:
            for name in target.hostnames if Usage.SERVER in target.purposes else ():
                servers.setdefault(name, []).append(target)
        return servers

    def targets_for(self, host: str) -> list[Target]:
        """Return the targets that serve `host`."""
        return [target for name in names_for(host) for target in self.servers.get(name, ())]
