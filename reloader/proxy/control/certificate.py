"""Which pair the proxy serves: one from the user's Secret, or a leaf from its own CA. Pure."""

import base64
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta

from reloader.errors import CertificateError, Reason
from reloader.kube.resources import Object, key_of, secret_data
from reloader.pki.ca import date_fault, signing_fault
from reloader.pki.certificate import SERVER_AUTH
from reloader.pki.checks import check_servable
from reloader.pki.issue import new_ca, serving_pair, subject_name
from reloader.pki.keys import generate_key
from reloader.pki.pair import CA, CERT, Pair, PartNames, read_pair
from reloader.pki.paths import find_paths
from reloader.pki.pem import read_cas
from reloader.proxy.control.load_balancer import LABELS

#: Every leaf covers this, so a caller can verify the proxy at any address, with `tls-server-name`.
SERVER_NAME = "impersonation-proxy"
_CA_NAMES = PartNames(CA, "ca.key", None)
CA_LIFETIME = timedelta(days=3650)
LEAF_LIFETIME = timedelta(hours=24)
RENEW_BEFORE = timedelta(hours=8)


def new_ca_secret(namespace: str, name: str, now: datetime) -> Object:
    ca = new_ca(subject_name(f"{SERVER_NAME} CA"), generate_key(), CA_LIFETIME, now)
    data = ca.parts(_CA_NAMES)
    return {
        "metadata": {"namespace": namespace, "name": name, "labels": LABELS},
        "data": {key: base64.b64encode(value).decode() for key, value in data.items()},
    }


def read_ca(secret: Object, now: datetime) -> Pair:
    """Read the proxy's own CA. Clients have pinned it, so a bad one is reported and never overwritten."""
    with _about(secret, ", or delete the Secret to get a new CA"):
        ca = read_pair(secret_data(secret), _CA_NAMES, as_ca=True)
        if fault := signing_fault(ca, CA, SERVER_AUTH) or date_fault(ca, CA, now):
            raise CertificateError.of(fault)
        return ca


def own_leaf(current: Pair | None, ca: Pair, hosts: Sequence[str], now: datetime) -> Pair:
    """Return `current` if it is right for this CA, these hosts and this time. Otherwise issue a new pair."""
    names = list(dict.fromkeys([SERVER_NAME, *hosts]))
    if (
        current
        and set(current.info.names) == set(names)
        and current.leaf.is_issued_by(ca.leaf)
        and current.leaf.in_date(now)
        and now < renewal(current, ca)
    ):
        return current
    return serving_pair(ca, generate_key(), names, LEAF_LIFETIME, now)


def renewal(leaf: Pair, ca: Pair) -> datetime:
    """Return when to renew the leaf. One that ends with its CA gains nothing by an early renewal."""
    end = leaf.leaf.not_after
    return end if end == ca.leaf.not_after else end - RENEW_BEFORE


def users_pair(secret: Object, trust: Object | None, now: datetime) -> Pair:
    """Read the pair in `secret`, and check that it can be served to clients with the CAs in `trust`."""
    with _about(secret):
        pair = read_pair(secret_data(secret))
        check_servable(pair, now)
    if trust:
        with _about(trust):
            roots = read_cas(secret_data(trust).get(CA, b""), CA)
            paths = find_paths(pair.chain, roots)
            if not paths.valid_at(now):
                why, remedy = (
                    (f": {paths.obstacle}", "issue it again") if paths.obstacle else ("", "add its CA")
                )
                raise CertificateError(
                    Reason.UNTRUSTED, f"{CA} does not verify {CERT} of {key_of(secret)}{why}", remedy
                )
    return pair


@contextmanager
def _about(secret: Object, other_remedy: str = "") -> Iterator[None]:
    try:
        yield
    except CertificateError as error:
        fault = replace(error.fault, remedy=error.remedy + other_remedy)
        raise CertificateError.of(fault.about(f"Secret {key_of(secret)}")) from error
