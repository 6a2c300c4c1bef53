"""A Kubernetes client whose client certificate renews itself."""

from reloader.enroll.client import RotatingClient
from reloader.enroll.controller import NoCertificateError
from reloader.errors import ConfigError

__all__ = ["ConfigError", "NoCertificateError", "RotatingClient"]
