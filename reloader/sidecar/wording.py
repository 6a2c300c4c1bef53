"""What the sidecar's messages call its settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Wording:
    """The defaults are the command's variables. The library has keywords."""

    trust: str = "RELOADER_TRUST"
    label_selector: str = "RELOADER_LABEL_SELECTOR"
    secret_keys: str = "RELOADER_SECRET_KEYS"


VARIABLES = Wording()
