"""Who a caller is, and the headers that say so to the API server. Pure."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from cryptography import x509

from reloader.kube.resources import Object
from reloader.proxy.refusals import Refusal, RefusalReason

RESERVED_PREFIX = "system:"


@dataclass(frozen=True)
class Identity:
    """A user to impersonate. A name that would change or vanish on its way through a header is refused."""

    user: str
    groups: tuple[str, ...] = ()
    uid: str = ""
    extra: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # With an empty Impersonate-User, a request runs as the proxy. And the API server trims each
        # header, which would turn " system:masters" into the real thing.
        names = (self.user, *self.groups, *self.extra)
        values = (self.uid, *(value for each in self.extra.values() for value in each))
        if not all(names) or not all(each.isprintable() and each == each.strip() for each in names + values):
            raise Refusal(
                RefusalReason.BAD_IDENTITY,
                "the credential has a name that is empty, has a control character, or starts or ends "
                "with a space; have it issued with plain names",
            )

    @classmethod
    def of_subject(cls, subject: x509.Name) -> Self:
        users, groups = (
            tuple(str(each.value) for each in subject.get_attributes_for_oid(oid))
            for oid in (x509.NameOID.COMMON_NAME, x509.NameOID.ORGANIZATION_NAME)
        )
        if len(users) != 1:
            raise Refusal(RefusalReason.BAD_IDENTITY, "the certificate must have one common name, the user's")
        if any(name.lower().startswith(RESERVED_PREFIX) for name in users + groups):
            raise Refusal(
                RefusalReason.BAD_IDENTITY,
                f"a certificate cannot name a {RESERVED_PREFIX} user or group; have it issued for others",
            )
        return cls(users[0], groups)

    @classmethod
    def of_review(cls, user: Object) -> Self:
        """Read a TokenReview's `status.user`. Its extras are kept, since authorizers may go by them."""
        extra = {key: tuple(values or ()) for key, values in (user.get("extra") or {}).items()}
        return cls(user.get("username", ""), tuple(user.get("groups") or ()), user.get("uid", ""), extra)

    @cached_property
    def headers(self) -> tuple[tuple[str, str], ...]:
        return (
            ("Impersonate-User", self.user),
            *(("Impersonate-Group", group) for group in self.groups),
            *([("Impersonate-Uid", self.uid)] if self.uid else []),
            *(
                (f"Impersonate-Extra-{_escaped(key)}", value)
                for key, values in self.extra.items()
                for value in values
            ),
        )


def _escaped(key: str) -> str:
    """Percent-encode a key, capitals too, since the API server lowers a header's name before decoding it."""
    return re.sub(rb"[^a-z0-9._-]", lambda byte: b"%%%02X" % byte[0][0], key.encode()).decode()
