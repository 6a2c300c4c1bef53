"""The signer's settings, and the requests and rules that follow from them."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from reloader.kube.csrs import CSRS
from reloader.kube.resources import Query, field_equals
from reloader.runtime.settings import RoleSettings
from reloader.signer.names import AllowedNames, Network
from reloader.signer.policy import Policy, PolicyName


@dataclass(frozen=True, kw_only=True)
class Settings(RoleSettings):
    """One field for each option of `reloader sign`."""

    signer_name: str
    ca_cert_file: Path
    ca_key_file: Path
    policy: PolicyName
    approve_group: str | None
    allowed_names: tuple[str | Network, ...]
    allowed_groups: tuple[str, ...]
    max_lifetime: timedelta
    workers: int

    def query(self) -> Query:
        return Query(CSRS, fields=field_equals("spec.signerName", self.signer_name))

    def full_policy(self) -> Policy:
        return Policy(self.policy, AllowedNames(self.allowed_names), frozenset(self.allowed_groups))
