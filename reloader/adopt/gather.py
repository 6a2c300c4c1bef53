"""Read what the takeover depends on. It writes nothing, and sends a webhook no request."""

import asyncio
from dataclasses import replace
from functools import partial

from reloader.adopt.facts import Facts
from reloader.adopt.groups import Group, groups
from reloader.adopt.settings import Settings
from reloader.errors import Fault, Reason, ReloaderError
from reloader.issuer.config.definitions import Name
from reloader.kube.cabundles import Entry, Reference
from reloader.kube.resources import NAMESPACES, SECRETS, is_namespace
from reloader.survey.backend import Backend
from reloader.survey.discovery import Discovery
from reloader.survey.issuers import find_issuer
from reloader.survey.webhooks import Webhook
from reloader.webhooks.dialler import Dialler
from reloader.webhooks.served import Served

_SIGNER_SUFFIXES = ("signer", *(f"signer-{number}" for number in range(2, 10)))


async def all_webhooks(discovery: Discovery, named: tuple[Reference, ...]) -> list[Webhook]:
    """Raises ReloaderError if the named objects do not exist, or any kind cannot be listed."""
    for fault in (await discovery.webhooks(named))[1].values():
        raise ReloaderError.of(fault)
    webhooks, unread = await discovery.webhooks()
    for fault in unread.values():
        raise ReloaderError.of(fault.about("cannot tell which other objects call the same servers"))
    return webhooks


async def gather(discovery: Discovery, dialler: Dialler, settings: Settings) -> Facts:
    """Raises ReloaderError if the objects cannot be read."""
    webhooks, home = await all_webhooks(discovery, settings.objects), settings.issuer_namespace
    facts = Facts(
        named=settings.objects, webhooks=tuple(webhooks), is_signer_placed=bool(home), shell=settings.shell
    )
    # Only the namespaces that the takeover reaches are read, since that takes the right to their Secrets.
    while reached := _namespaces(facts) - facts.pods.keys():
        facts = await _with_namespace(discovery, dialler, facts, min(reached))

    servers = [server for group in groups(facts) for server in group.servers]
    labels = {}
    for namespace in {each.namespace for each in servers} | {settings.namespace}:
        found = await discovery.get(NAMESPACES, namespace) if namespace else None
        if namespace and found is None:
            raise ReloaderError(
                Reason.NOT_FOUND,
                f"namespace {namespace} does not exist",
                "create it, or name another with -n",
            )
        if namespace and isinstance(found, dict):
            labels[namespace] = found["metadata"].get("labels") or {}
    signers = {
        group.servers[0].secret.name: await _free_name(discovery, facts, group, home)
        for group in groups(facts)
        if group.servers
    }
    issuers = {
        server.secret.name: issuer
        for server in servers
        if server.has_met_our_issuer and (issuer := await find_issuer(discovery, server.secret.name))
    }
    return replace(facts, labels=labels, signers=signers, issuers=issuers, missed=discovery.missed)


def _namespaces(facts: Facts) -> set[str]:
    """Those of the Services, and of the Secrets, which our sidecar can follow from another."""
    found = groups(facts)
    services = (webhook.entry.service for group in found for webhook in group.webhooks)
    of_secrets = {server.namespace for group in found for server in group.servers}
    return of_secrets | {service.namespace for service in services if service}


async def _with_namespace(discovery: Discovery, dialler: Dialler, facts: Facts, namespace: str) -> Facts:
    entries = {
        called: each.entry
        for each in facts.webhooks
        if (called := each.entry.service) and called.namespace == namespace
    }
    backends = await asyncio.gather(*map(discovery.backend, entries.values()))
    served = await asyncio.gather(*map(partial(_served, dialler), entries.values(), backends))
    pods = await discovery.pods(namespace, {}) if is_namespace(namespace) else None
    return replace(
        facts,
        backends={**facts.backends, **dict(zip(entries, backends, strict=True))},
        served={**facts.served, **dict(zip(entries, served, strict=True))},
        pods={**facts.pods, namespace: pods or ()},
    )


async def _served(dialler: Dialler, entry: Entry, backend: Backend) -> Served:
    """With no Secret to compare, a handshake would tell nothing."""
    answers = await dialler.answers(entry, backend.route) if backend.secrets else {}
    return Served(backend.route, backend.unseen, answers)


async def _free_name(discovery: Discovery, facts: Facts, group: Group, home: str | None) -> Name | Fault:
    """The issuer would sign with a CA that it found there, and a pod that mounts it would get the key."""
    secret = group.servers[0].secret
    namespace = home or secret.namespace
    stem = secret.mount.secret if namespace == secret.namespace else secret.name.replace("/", "-")
    names = [*([group.recipe.signer] if group.recipe else []), *(f"{stem}-{one}" for one in _SIGNER_SUFFIXES)]
    mounted = {mount.secret for pod in facts.pods.get(namespace, ()) for mount in pod.mounts}
    for name in (each for each in names if each not in mounted):
        found = await discovery.get(SECRETS, name, namespace)
        if found is None:
            return Name(namespace, name)
        if isinstance(found, Fault):
            return found.about("cannot tell which name is free for the signer")
    cause = f"the signer's names, {names[0]} to {names[-1]}, are all taken in namespace {namespace}"
    return Fault(Reason.CONFLICT, cause, "name another namespace for it with -n")
