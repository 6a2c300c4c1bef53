"""Whether an object that a definition names is another program's.

A copied example or a wrong Service name is enough to name one, and our CA must not land in its caBundles.
"""

from collections.abc import Sequence

from reloader.errors import Fault, Reason
from reloader.issuer.config.definitions import Definition
from reloader.issuer.rules.objects import SignerObject
from reloader.issuer.stored import custody
from reloader.issuer.stored.ca_state import CaState, UnmanagedSecret
from reloader.issuer.stored.signer_secret import STATE
from reloader.kube.cabundles import Entry
from reloader.pki.go.certificate import Parsed
from reloader.pki.go.pool import certificates_in


def why_anothers(definition: Definition, signer: SignerObject, entries: Sequence[Entry]) -> Fault | None:
    """An object is another's if it has entries, calls no configured host, and holds no CA of this signer.

    The last clause keeps an object ours while its Service is being renamed.
    """
    if not entries:
        return None
    if any(target.serves(entry.host) for target in definition.targets for entry in entries):
        return None
    held = (ca for value in {entry.ca_bundle for entry in entries} for ca in certificates_in(value))
    if any(_is_the_signers(ca, definition, signer) for ca in held):
        return None
    return Fault(
        Reason.WRONG_NAMES,
        f"it calls {entries[0].host}, and the certificate is for {_main_host(definition)}, "
        "so it may be another server's, and is left as it is",
        "correct `service` or `hostnames`, or take the object out of `inject`",
    )


def why_signer_is_anothers(definition: Definition, signer: SignerObject) -> Fault | None:
    """A signer that the user did not name must be absent, all empty, or ours."""
    data = signer.data
    if definition.may_adopt or STATE in data or not any(data.values()):
        return None
    return Fault(
        Reason.BAD_CONFIG,
        "it has the name that the CA's Secret would get, but holds another's data, and is left as it is",
        "name another Secret, or adopt its CA: with `signer.adopt`, the chart's `issuer.ca.adopt`, or "
        "by naming it in ca_secret=",
    )


def _is_the_signers(ca: Parsed, definition: Definition, signer: SignerObject) -> bool:
    """A CA that we made has the signer's name, so it is known even after the Secret is lost."""
    if custody.is_generated_for(definition.signer, ca):
        return True
    if isinstance(signer.content, CaState):
        return ca in signer.content.own
    if isinstance(signer.content, UnmanagedSecret) and signer.content.pair:
        return ca == signer.content.pair.parsed[0]
    return False


def _main_host(definition: Definition) -> str:
    """Of a Service's four names, the one that the API server calls."""
    hosts = [host for target in definition.targets for host in target.hostnames]
    of_services = [host for host in hosts if host.endswith(".svc")]
    return next(iter(of_services or hosts), "no host")
