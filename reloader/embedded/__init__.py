"""The sidecar and the issuer, inside a server's own process. docs/embedded.md is the manual."""

from reloader.embedded.managed import ManagedCertificate
from reloader.embedded.watcher import SecretWatcher

__all__ = ["ManagedCertificate", "SecretWatcher"]
