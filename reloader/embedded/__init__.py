"""The sidecar and the issuer, inside a server's own process."""

from typing import TYPE_CHECKING

from reloader.embedded.watcher import SecretWatcher

__all__ = ["ManagedCertificate", "SecretWatcher"]

if TYPE_CHECKING:
    from reloader.embedded.managed import ManagedCertificate
else:

    def __getattr__(name: str) -> type:
        """Import the issuer only for a program that asks for ManagedCertificate."""
        if name != "ManagedCertificate":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from reloader.embedded.managed import ManagedCertificate

        return ManagedCertificate
