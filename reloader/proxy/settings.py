"""The proxy's settings, and the names that follow from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from reloader.runtime.settings import Address, RoleSettings

SERVICE_SUFFIX = "-lb"


@dataclass(frozen=True, kw_only=True)
class Settings(RoleSettings):
    """One field for each option of `reloader proxy`."""

    config_map: str
    listen_address: Address
    client_ca_file: Path | None
    pod_selector: Mapping[str, str] | None

    @property
    def ca_secret(self) -> str:
        return f"{self.config_map}-ca"

    @property
    def service(self) -> str:
        return self.config_map + SERVICE_SUFFIX
