"""ManagedCertificate is a SecretWatcher with the issuer beside it."""

import os
from collections.abc import Callable

from reloader.embedded import settings
from reloader.embedded.definition import Wanted
from reloader.embedded.issuance import Issuance
from reloader.embedded.watcher import SecretWatcher
from reloader.pki.info import CertInfo
from reloader.pki.pair import CERT, KEY
from reloader.tls import keywords
from reloader.tls.keywords import Duration, Names
from reloader.tls.swapping import Configure


class ManagedCertificate(SecretWatcher):
    """Issues a CA and a leaf, injects the caBundles, rotates all three, and serves the leaf.

    The CA and its key are in the Secret `<secret>-ca`, as `reloader issue` stores them. Replicas need no
    leader. The other keywords are SecretWatcher's, and it holds a new leaf for the objects in `inject`.

    Args:
        secret: The name of the leaf's Secret.
        service: The Service that the API server calls, as `NAME` or `NAMESPACE/NAME`; or several.
        hostnames: DNS names and IP addresses, instead of `service` or beside it.
        inject: The objects whose caBundles to set, each `KIND/NAME`. They need not exist yet.
        lifetime: How long a leaf lasts. It is renewed at half of that. The default is 90 days.
        ca_lifetime: How long a CA lasts. It is replaced at two thirds of that. The default is a year.
        ca_secret: The CA's Secret, in place of `<secret>-ca`. Another program's CA in it is adopted, and in
            time replaced. The default Secret is refused if another program made it.
    """

    _issuance: Issuance

    def __init__(
        self,
        secret: str,
        *,
        service: Names = (),
        hostnames: Names = (),
        inject: Names = (),
        lifetime: Duration | None = None,
        ca_lifetime: Duration | None = None,
        namespace: str | None = None,
        settle: Duration = settings.SETTLE,
        client_ca: str | os.PathLike[str] | None = None,
        configure: Configure | None = None,
        on_reload: Callable[[CertInfo], object] | None = None,
        wait: Duration = 60,
        cert_name: str = CERT,
        key_name: str = KEY,
        ca_secret: str | None = None,
        kubeconfig: str | os.PathLike[str] | None = None,
        kube_context: str | None = None,
    ) -> None:
        settings.check_names(secret=secret or "", ca_secret=ca_secret, namespace=namespace)
        wanted = Wanted(
            secret=secret,
            ca_secret=ca_secret,
            services=keywords.each_of("service", service, str),
            hostnames=keywords.each_of("hostnames", hostnames, str),
            inject=keywords.each_of("inject", inject, str),
            lifetime=None if lifetime is None else keywords.duration("lifetime", lifetime),
            ca_lifetime=None if ca_lifetime is None else keywords.duration("ca_lifetime", ca_lifetime),
            keys=keywords.part_names(cert_name, key_name),
            settle=keywords.duration("settle", settle),
        )
        self._issuance = Issuance(wanted, namespace)
        super().__init__(
            secret,
            trust=wanted.inject,
            namespace=namespace,
            settle=settle,
            client_ca=client_ca,
            configure=configure,
            on_reload=on_reload,
            wait=wait,
            cert_name=cert_name,
            key_name=key_name,
            kubeconfig=kubeconfig,
            kube_context=kube_context,
        )

    @property
    def ca_bundle(self) -> bytes:
        """The CAs that a client must trust, in PEM: the signing one, and any staged, retired or inherited."""
        return self._source.ca_bundle
