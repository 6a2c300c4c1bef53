"""The CAs that vouch for a chain at one moment."""

from collections.abc import Sequence
from datetime import datetime

from cryptography import x509

from reloader.pki.go.certificate import parse
from reloader.pki.paths import find_paths


def anchors(
    chain: Sequence[x509.Certificate], roots: Sequence[x509.Certificate], now: datetime
) -> list[x509.Certificate]:
    vouching = {path.ca for path in find_paths(chain, roots).vouch_at(now)}
    return [root for root in roots if parse(root).der in vouching]
