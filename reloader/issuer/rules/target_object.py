"""This module has moved."""

from reloader.issuer.rules.cluster_objects import TargetObject

__all__ = ["TargetObject"]
