"""This module has moved."""

from reloader.issuer.rules.cluster_objects import BundleObject

__all__ = ["BundleObject"]
