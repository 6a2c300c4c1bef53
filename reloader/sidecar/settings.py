"""The sidecar's settings, and the Secrets and directories that follow from them."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from signal import Signals

from yarl import URL

from reloader.certdir import CertDir, Layout
from reloader.kube.cabundles import Reference
from reloader.kube.resources import SECRETS, Object, Query
from reloader.runtime.settings import Address, RoleSettings


@dataclass(frozen=True, kw_only=True)
class Settings(RoleSettings):
    """One field for each option of `reloader run`."""

    server_secret_name: tuple[str, ...]
    identity: str | None
    label_selector: str | None
    secret: str | None
    source_kubeconfig: str | None
    cert_dir: Path
    file_mode: int
    layout: Layout
    watch: bool
    startup_timeout: timedelta
    hostnames: tuple[str, ...]
    trust: tuple[Reference, ...]
    settle: timedelta
    probe_address: Address | None
    notify_url: URL | None
    notify_command: tuple[str, ...] | None
    notify_pid_file: Path | None
    notify_signal: Signals

    @property
    def names(self) -> tuple[str, ...]:
        """One for each pair that is published. It is the `name` label of the metrics."""
        return self.server_secret_name or (self.secret or "default",)

    def query(self, default_namespace: str, name: str | None = None) -> Query:
        """The Secrets of one name, or of all: one list and one watch serve every name."""
        namespace = self.namespace or default_namespace
        if self.secret:
            return Query.named(SECRETS, self.secret, namespace)
        if self.label_selector:
            return Query(SECRETS, namespace, self.label_selector)
        names = (name,) if name else self.names
        which = f"name={names[0]}" if len(names) == 1 else f"name in ({','.join(names)})"
        return Query(
            SECRETS, namespace, f"{which},managed-by=secrets-manager,manager-identity={self.identity}"
        )

    def name_of(self, secret: Object) -> str:
        """Which of the names a Secret that matches the query is for."""
        return str(secret["metadata"]["labels"]["name"]) if len(self.names) > 1 else self.names[0]

    def directory(self, name: str) -> CertDir:
        path = self.cert_dir / name if len(self.names) > 1 else self.cert_dir
        return CertDir(path, self.file_mode, self.layout)
