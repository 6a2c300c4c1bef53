"""The sidecar's settings, and the Secrets and directories that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from signal import Signals
from typing import Self

from yarl import URL

from reloader.certdir import DEFAULT_PATH, CertDir, Layout
from reloader.errors import InvalidValue
from reloader.kube.cabundles import Reference
from reloader.kube.resources import SECRETS, Object, Query
from reloader.pki.pair import STANDARD, PartNames
from reloader.runtime.settings import Address, RoleSettings
from reloader.sidecar.facts import CERT_MANAGER_ANNOTATION

MAX_MATCHING_BYTES = 32 * 1024 * 1024
AUTO, NONE = "auto", "none"


@dataclass(frozen=True)
class Trust:
    """The objects whose caBundles the gate goes by: the leaf's callers, those of a list, or none."""

    objects: tuple[Reference, ...] = ()
    is_auto: bool = False

    @classmethod
    def parse(cls, items: Sequence[str]) -> Self:
        """Read `auto`, `none`, or objects as `KIND/NAME`. No item means `auto`. Raises InvalidValue."""
        words = {item.strip().lower() for item in items}
        if words <= {AUTO}:
            return cls(is_auto=True)
        if words <= {NONE, "off", "false"}:
            return cls()
        if words & {AUTO, NONE}:
            raise InvalidValue(f"{AUTO} and {NONE} each stand alone", "give one of them, or only objects")
        return cls(tuple(dict.fromkeys(map(Reference.parse, items))))

    @property
    def is_on(self) -> bool:
        return self.is_auto or bool(self.objects)


@dataclass(frozen=True, kw_only=True)
class Settings(RoleSettings):
    """There is one field for each option of `reloader run`."""

    server_secret_name: tuple[str, ...]
    identity: str | None
    label_selector: str | None
    secret: tuple[str, ...]
    secret_keys: PartNames
    source_kubeconfig: str | None = None
    cert_dir: Path = DEFAULT_PATH
    file_names: PartNames = STANDARD
    file_mode: int = CertDir.mode
    layout: Layout = CertDir.layout
    watch: bool = True
    startup_timeout: timedelta
    hostnames: tuple[str, ...]
    trust: Trust
    trust_kubeconfig: str | None = None
    settle: timedelta
    probe_address: Address | None = None
    #: Whether nobody chose that address, so that whatever listens there may be another server.
    is_probe_a_guess: bool = False
    notify_url: URL | None = None
    notify_command: tuple[str, ...] | None = None
    notify_pid_file: Path | None = None
    notify_signal: Signals | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """Each published pair has a name, which is the `name` label of its metrics."""
        return self.server_secret_name or self.secret or ("default",)

    @property
    def keys_to_read(self) -> PartNames:
        """The Secret's keys, less the CA's if no file is to hold the CA."""
        return self.secret_keys if self.file_names.ca else replace(self.secret_keys, ca=None)

    def queries(self, default_namespace: str) -> dict[str, Query]:
        """Return the query to follow for each name.

        One query by label serves all names, but RBAC can grant a Secret by name only if it is listed alone.
        """
        return {
            name: self.query(default_namespace, [name] if self.secret else self.names) for name in self.names
        }

    def query(self, default_namespace: str, names: Sequence[str]) -> Query:
        matching = self._matching(self.namespace or default_namespace, names)
        return replace(matching, keep=self._needed_of, max_bytes=MAX_MATCHING_BYTES)

    def _needed_of(self, secret: Object) -> Object:
        """Drop what we do not read. The other keys keep their names, which help to explain a missing one."""
        keys = vars(self.keys_to_read).values()
        data = {key: value if key in keys else "" for key, value in (secret.get("data") or {}).items()}
        annotations = secret["metadata"].get("annotations") or {}
        kept = {CERT_MANAGER_ANNOTATION: ""} if CERT_MANAGER_ANNOTATION in annotations else {}
        return {"metadata": secret["metadata"] | {"annotations": kept}, "data": data}

    def _matching(self, namespace: str, names: Sequence[str]) -> Query:
        if self.secret:
            return Query.named(SECRETS, names[0], namespace)
        if self.label_selector:
            return Query(SECRETS, namespace, self.label_selector)
        which = f"name={names[0]}" if len(names) == 1 else f"name in ({','.join(names)})"
        return Query(
            SECRETS, namespace, f"{which},managed-by=secrets-manager,manager-identity={self.identity}"
        )

    def name_of(self, secret: Object) -> str:
        """Return the name that a matching Secret belongs to."""
        if len(self.names) == 1:
            return self.names[0]
        metadata = secret["metadata"]
        return str(metadata["name"] if self.secret else metadata["labels"]["name"])

    def directory(self, name: str) -> CertDir:
        path = self.cert_dir / name if len(self.names) > 1 else self.cert_dir
        return CertDir(path, self.file_mode, self.layout, self.file_names)
