"""Which objects and Secrets have to move together. Pure.

The issuer sets every caBundle of an object, and a leaf must be trusted by every object that calls its server.
So an object brings in the Secrets of all its servers, and a Secret brings in all the objects that reach it.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from reloader.adopt.facts import Facts
from reloader.audit.secrets import Secret
from reloader.audit.webhooks import Webhook
from reloader.kube.cabundles import Reference
from reloader.pki.go.certificate import AnyCertificate, parse
from reloader.pki.go.pool import certificates_in
from reloader.pki.info import is_ca
from reloader.pki.pair import CERT
from reloader.trust.chain import Chain


@dataclass(frozen=True)
class Server:
    """A Secret, and the webhooks whose server shows its pair."""

    secret: Secret
    webhooks: tuple[Webhook, ...]

    @property
    def namespace(self) -> str:
        return self.secret.name.partition("/")[0]


@dataclass(frozen=True)
class Group:
    """What one signer takes over."""

    objects: tuple[Reference, ...]
    webhooks: tuple[Webhook, ...]
    servers: tuple[Server, ...]

    @property
    def strays(self) -> list[Webhook]:
        """The webhooks whose Secret was not found."""
        return [each for each in self.webhooks if not any(each in one.webhooks for one in self.servers)]


def groups(facts: Facts) -> list[Group]:
    found: list[Group] = []
    for reference in facts.named:
        if not any(reference in each.objects for each in found):
            group = _group(facts, [reference])
            while touching := [each for each in found if set(each.objects) & set(group.objects)]:
                found.remove(touching[0])
                group = _group(facts, [*touching[0].objects, *group.objects])
            found.append(group)
    return found


def leads_to(chain: Chain, cas: Iterable[AnyCertificate]) -> bool:
    """Whatever the date, since an expired leaf is still the one to replace."""
    return bool(chain.paths_to(tuple(parse(ca).der for ca in cas)).found)


def _group(facts: Facts, start: list[Reference]) -> Group:
    objects = dict.fromkeys(start)
    while True:
        webhooks = tuple(each for name in objects for each in facts.webhooks if each.reference == name)
        secrets = {secret.name: secret for each in webhooks for secret in _own_secrets(facts, each)}
        hosts = {each.entry.host for each in webhooks if each.entry.service}
        reached = dict.fromkeys(
            each.reference
            for each in facts.webhooks
            if each.entry.host in hosts or any(_uses(facts, each, secret) for secret in secrets.values())
        )
        if reached.keys() <= objects.keys():
            break
        objects |= reached
    servers = (
        Server(secret, tuple(each for each in webhooks if _is_served(facts, each, secret)))
        for secret in secrets.values()
    )
    return Group(tuple(objects), webhooks, tuple(servers))


def _own_secrets(facts: Facts, webhook: Webhook) -> list[Secret]:
    """The issuer overwrites a target, so a pair that may be for something else is never one."""
    if not (backend := facts.backend(webhook)):
        return []
    covering = [each for each in backend.secrets if each.chain and each.chain.covers(webhook.entry.host)]
    if len(covering) > 1:  # As in a rollout to another Secret. Any that is trusted may be in service.
        return [each for each in covering if _is_trusted(webhook, each)]
    if covering or not (only := _only_candidate(backend.secrets)):
        return covering
    has_wrong_names = only.chain and _is_trusted(webhook, only) and not is_ca(only.chain.leaf)
    return [only] if has_wrong_names or (only.chain is None and only.exists is not None) else []


def _only_candidate(secrets: Iterable[Secret]) -> Secret | None:
    """With no pair for the host, the one Secret that could have been meant."""
    possible = [secret for secret in secrets if _may_serve(secret)]
    return possible[0] if len(possible) == 1 else None


def _may_serve(secret: Secret) -> bool:
    if not secret.exists:
        return not secret.mount.is_optional
    if secret.chain:
        return secret.chain.flaw is None or not secret.chain.info.names
    return bool(secret.fault) or not secret.keys or CERT in secret.keys


def _is_trusted(webhook: Webhook, secret: Secret) -> bool:
    return bool(secret.chain and leads_to(secret.chain, certificates_in(webhook.entry.ca_bundle)))


def _is_served(facts: Facts, webhook: Webhook, secret: Secret) -> bool:
    backend = facts.backend(webhook)
    if backend and backend.pods:
        return any(each.name == secret.name for each in _own_secrets(facts, webhook))
    # A URL, or a Service that selects no pods, leads here if this very leaf is what it accepts.
    return bool(secret.chain and secret.chain.covers(webhook.entry.host)) and _is_trusted(webhook, secret)


def _uses(facts: Facts, webhook: Webhook, secret: Secret) -> bool:
    backend = facts.backend(webhook)
    is_mounted = backend and any(each.name == secret.name for each in backend.secrets)
    return is_mounted or _is_served(facts, webhook, secret)
