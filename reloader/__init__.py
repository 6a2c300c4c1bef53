"""Serve a Kubernetes webhook with a certificate that changes under it."""

from reloader.errors import CertificateError
from reloader.pki.info import CertInfo
from reloader.tls.watcher import CertWatcher

__all__ = ["CertInfo", "CertWatcher", "CertificateError"]
