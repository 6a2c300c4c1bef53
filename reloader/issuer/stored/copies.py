"""This module has moved."""

from reloader.issuer.stored.backups import without_backups as without_copies

__all__ = ["without_copies"]
