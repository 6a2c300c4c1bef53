"""Write the target that gives a server a leaf like the one that it has."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime

from reloader.adopt.groups import Server, leads_to
from reloader.errors import InvalidValue
from reloader.issuer.config.parse import service_hosts, subject_part
from reloader.kube.resources import Object
from reloader.pki.certificate import CLIENT_AUTH
from reloader.pki.hosts import parse_host
from reloader.pki.keys import KeyType
from reloader.pki.pair import CA, STANDARD, PartNames
from reloader.survey.managers import program_of
from reloader.survey.managers.row import Recipe
from reloader.survey.managers.table import CERTGEN_NAMES
from reloader.survey.secrets import Secret
from reloader.trust.chain import Chain

#: Our CAs go under this key if the Secret's usual key for CAs holds something else.
SPARE_CA_KEY = "issuer-ca.crt"


def target_for(server: Server, recipe: Recipe | None, now: datetime, *, has_peers: bool) -> Object:
    """Return the target as the config file has it. A recipe's settings outrank what the old leaf shows."""
    called = sorted({(one.namespace, one.name) for each in server.webhooks if (one := each.entry.service)})
    services = [f"{namespace}/{name}" for namespace, name in called]
    target: Object = {"secret": server.secret.name, "service": services[0] if len(called) == 1 else services}
    if trusted := server.trusted_chain(now):
        target |= claims(server, trusted)
    if recipe:
        target = {name: value for name, value in target.items() if name not in ("usages", "user", "groups")}
        target |= {"usages": ["server", "client"]} if recipe.is_client else {}
    if server.secret.chain and not recipe:
        target["key"] = _key_type(server.secret.chain).value
    if (parts := part_names(server.secret) or STANDARD) != STANDARD:
        target["keys"] = vars(parts)
    keeps = recipe.keep_previous_ca if recipe else keeps_previous_ca(server, has_peers=has_peers)
    if keeps is not None:
        target["keepPreviousCa"] = keeps
    return target


def claims(server: Server, chain: Chain) -> Object:
    """Return the target's fields for the names and usages that the leaf has beyond its Services."""
    services = filter(None, (webhook.entry.service for webhook in server.webhooks))
    implied = {host for one in services for host in service_hosts(one.name, one.namespace)}
    fields: Object = {
        "hostnames": sorted({host for name in chain.info.names if (host := _host(name))} - implied)
    }
    if chain.leaf.allows(CLIENT_AUTH):
        fields |= {"usages": ["server", "client"], **_subject(chain)}
    return {name: value for name, value in fields.items() if value}


def keeps_previous_ca(server: Server, *, has_peers: bool) -> bool | None:
    """Return the target's `keepPreviousCa`, or None to leave it out.

    Peers verify each other by the Secret's CA. And cert-controller, if it is turned on again, keeps its CA
    only if that is the first in `ca.crt`.
    """
    program, secret = program_of(server.webhooks), server.secret
    if program and program.recipe and program.recipe.keep_previous_ca is not None:
        return program.recipe.keep_previous_ca
    if any(manager and manager.injects_itself for manager in server.managers):
        return True  # Its caBundles are a copy of that key.
    is_cert_controllers = secret.has_issuing_ca_key and secret.parts == STANDARD and "ca.key" in secret.keys
    has_its_ca = secret.chain and secret.chain.ca and not has_other_ca(secret)
    return True if is_cert_controllers or (has_peers and has_its_ca) else None


def part_names(secret: Secret) -> PartNames | None:
    """Return the keys that hold the pair. With no pair, only two conventions for names are trusted."""
    if parts := secret.parts:
        return PartNames(parts.cert, parts.key, SPARE_CA_KEY if has_other_ca(secret) else parts.ca or CA)
    return next(
        (each for each in (STANDARD, CERTGEN_NAMES) if {each.cert, each.key} <= set(secret.keys)), None
    )


def has_other_ca(secret: Secret) -> bool:
    """Whether the Secret's CA did not sign its leaf. The server may then verify its clients with it."""
    return bool(secret.chain and secret.chain.ca and not leads_to(secret.chain, secret.chain.ca))


def losses(chain: Chain) -> Iterator[str]:
    """Yield what the old leaf has and the issuer cannot give to the new one."""
    leaf = chain.leaf
    if len(leaf.hosts) < len(leaf.extensions.names):
        yield "names that are no hosts, such as URIs"
    yield from (f"the name {each!r}" for each in chain.info.names if not _host(each))
    if leaf.allows(CLIENT_AUTH) and (leaf.common_name or leaf.organizations) and not _subject(chain):
        yield f"the subject {chain.info.subject!r}"
    if _key_type(chain) != chain.info.key_type:
        yield f"a key of type {chain.info.key_type}"


def _key_type(chain: Chain) -> KeyType:
    """Return the leaf's key type, or the strongest of its family if the issuer lacks that one."""
    with suppress(ValueError):
        return KeyType(chain.info.key_type)
    return KeyType.RSA_4096 if chain.info.key_type.startswith("rsa") else KeyType.ECDSA_P384


def _subject(chain: Chain) -> Object:
    """A client is known by its subject, so that is kept whole or not at all."""
    user, groups = chain.leaf.common_name, chain.leaf.organizations
    is_whole = all(_accepted(subject_part, each.strip()) == each for each in (user, *groups))
    return {"user": user, "groups": groups} if is_whole else {}


def _host(text: str) -> str | None:
    return _accepted(lambda each: parse_host(each, wildcard=True), text)


def _accepted(read: Callable[[str], str], text: str) -> str | None:
    with suppress(InvalidValue):
        return read(text)
    return None
