"""This module has moved."""

from reloader.issuer.stored.ca_names import is_generated_for, signer_of

__all__ = ["is_generated_for", "signer_of"]
