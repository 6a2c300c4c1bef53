"""The settings that every role has."""

import re
import socket
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from reloader.pki.hosts import parse_host


@dataclass(frozen=True)
class Address:
    #: An empty host means every interface.
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `host:port`, `[::1]:port`, `:port` or `port`. Raises ValueError."""
        found = re.fullmatch(r"(?:(\[[0-9a-fA-F:.]+\]|[\w.-]*):)?(\d{1,5})", text.strip(), re.ASCII)
        if not found or int(found[2]) > 65535:
            raise ValueError(f"{text!r} is not an address; write it like :9444 or 127.0.0.1:9443")
        if host := (found[1] or "").strip("[]"):
            try:
                socket.inet_aton(host)  # Sockets take short forms, such as 0 and 127.1.
            except OSError:
                parse_host(host)
        return cls(host, int(found[2]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, kw_only=True)
class RoleSettings:
    #: None means the namespace of the pod, or of the kubeconfig's context.
    namespace: str | None
    sync_period: timedelta
    metrics_address: Address | None
    #: Only the commands that people run from a laptop have these two.
    kubeconfig: str | None = None
    context: str | None = None
