"""What may be issued. A request passes through here before it is approved, and again before it is signed."""

from dataclasses import dataclass
from enum import StrEnum

from cryptography import x509

from reloader.kube.resources import Object, is_object_name
from reloader.pki.certificate import CLIENT_AUTH, SERVER_AUTH
from reloader.signer.names import AllowedNames, is_system
from reloader.signer.reasons import Breach, Objection, quoted
from reloader.signer.request import SigningRequest, read_request

NODE_PREFIX = "system:node:"
NODE_GROUP = "system:nodes"

_KEY_USAGES = {"digital signature", "key encipherment"}


class PolicyName(StrEnum):
    NODE_CLIENT = "node-client"
    CLIENT = "client"
    SERVING = "serving"


@dataclass(frozen=True)
class Policy:
    name: PolicyName
    names: AllowedNames
    groups: frozenset[str]

    @property
    def purpose(self) -> str:
        """The one extended key usage of what is issued."""
        return SERVER_AUTH if self.name is PolicyName.SERVING else CLIENT_AUTH

    def admit(self, csr: Object) -> SigningRequest:
        """Read the request, and raise Breach unless it fits the policy."""
        request = read_request(csr)
        self._check_usages(request)
        if self.name is PolicyName.NODE_CLIENT:
            _check_node(request)
        else:
            self._check_subject(request)
            self._check_names(request)
        return request

    def _check_usages(self, request: SigningRequest) -> None:
        needed = "server auth" if self.name is PolicyName.SERVING else "client auth"
        if request.usages - _KEY_USAGES != {needed}:
            raise Breach(
                Objection.WRONG_USAGES,
                f"its usages are {quoted(', '.join(sorted(request.usages)))}; ask for '{needed}', "
                "and besides only 'digital signature' and 'key encipherment'",
            )

    def _check_subject(self, request: SigningRequest) -> None:
        for name in (request.user, *request.groups):
            if is_system(name):
                raise Breach(
                    Objection.SYSTEM_IDENTITY,
                    f"{quoted(name)} is a system: identity, which the policy {self.name} never issues",
                )
        if self.name is PolicyName.SERVING:
            is_allowed = not request.user or self.names.has_host(request.user)
        else:
            is_allowed = self.names.has_user(request.user)
        if not is_allowed:
            raise Breach(
                Objection.WRONG_SUBJECT,
                f"its common name {quoted(request.user)} is not in RELOADER_ALLOWED_NAMES",
            )
        for group in request.groups:
            if group not in self.groups:
                raise Breach(
                    Objection.WRONG_GROUPS, f"its group {quoted(group)} is not in RELOADER_ALLOWED_GROUPS"
                )

    def _check_names(self, request: SigningRequest) -> None:
        if self.name is PolicyName.SERVING and not request.names:
            raise Breach(
                Objection.WRONG_NAMES, "it has no subject alternative name; add the server's DNS name or IP"
            )
        for name in request.names:
            if isinstance(name, x509.DNSName):
                is_allowed = self.names.has_dns_name(name.value)
            elif isinstance(name, x509.IPAddress):
                is_allowed = self.names.has_address(name.value)
            else:
                raise Breach(
                    Objection.WRONG_NAMES,
                    f"it has an alternative name of type {type(name).__name__}; use only DNS names and IPs",
                )
            if not is_allowed:
                raise Breach(
                    Objection.WRONG_NAMES,
                    f"its alternative name {quoted(str(name.value))} is not in RELOADER_ALLOWED_NAMES",
                )


def node_named(user: str) -> str | None:
    """Return the NAME of the user `system:node:NAME`, or None for any other user."""
    name = user.removeprefix(NODE_PREFIX)
    return name if name != user and is_object_name(name) else None


def _check_node(request: SigningRequest) -> None:
    if node_named(request.user) is None:
        raise Breach(
            Objection.WRONG_SUBJECT,
            f"its common name is {quoted(request.user)}; use {NODE_PREFIX} and then a Node's name",
        )
    if request.groups != (NODE_GROUP,):
        raise Breach(
            Objection.WRONG_GROUPS,
            f"its groups are {quoted(', '.join(request.groups))}; use exactly O={NODE_GROUP}",
        )
    if request.names:
        raise Breach(
            Objection.WRONG_NAMES, "it has subject alternative names; a node's client certificate takes none"
        )
