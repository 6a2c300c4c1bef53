"""Read what a takeover depends on. This writes nothing, and sends a webhook no request."""

import asyncio
from dataclasses import replace

from reloader.adopt.groups import Group, groups
from reloader.adopt.inputs import Facts, Settings
from reloader.errors import Fault, Reason, ReloaderError
from reloader.issuer.config.definitions import Name
from reloader.kube.cabundles import Entry, Reference
from reloader.kube.resources import NAMESPACES, SECRETS, is_namespace
from reloader.survey.discovery import Discovery
from reloader.survey.issuers import issuers_by_target
from reloader.survey.observations import WebhookBackend
from reloader.survey.pods import Pod
from reloader.survey.webhooks import Webhook
from reloader.tls.handshake import TIMEOUT_SECONDS
from reloader.webhooks.dialler import Dialler
from reloader.webhooks.served import Served

_SIGNER_SUFFIXES = ("signer", *(f"signer-{number}" for number in range(2, 10)))


async def all_webhooks(discovery: Discovery, named: tuple[Reference, ...]) -> list[Webhook]:
    """Return the cluster's webhooks. Raises ReloaderError if a named object is missing, or a list fails."""
    webhooks, unread = await discovery.webhooks()
    listed = {webhook.reference for webhook in webhooks}
    if absent := [reference for reference in named if reference not in listed]:
        for fault in (await discovery.webhooks(absent))[1].values():
            raise ReloaderError.of(fault)
    for fault in unread.values():
        raise ReloaderError.of(fault.about("cannot tell which other objects call the same servers"))
    return webhooks


async def gather(discovery: Discovery, dialler: Dialler, settings: Settings) -> Facts:
    """Read all that a takeover depends on. Raises ReloaderError if the objects cannot be read."""
    webhooks, home = await all_webhooks(discovery, settings.objects), settings.issuer_namespace
    facts = Facts(
        named=settings.objects, webhooks=tuple(webhooks), is_signer_placed=bool(home), shell=settings.shell
    )
    # Only the namespaces that the takeover reaches are read, since that takes the right to their Secrets.
    while reached := _namespaces(found := groups(facts)) - facts.pods.keys():
        facts = await _with_namespaces(discovery, dialler, facts, sorted(reached))

    servers = [server for group in found for server in group.servers]
    namespaces = sorted(filter(None, {settings.namespace, *(server.namespace for server in servers)}))
    signed = {group.servers[0].secret.name: group for group in found if group.servers}
    items, signers = await asyncio.gather(
        asyncio.gather(*(discovery.get(NAMESPACES, namespace) for namespace in namespaces)),
        asyncio.gather(*(_free_name(discovery, facts, group, home) for group in signed.values())),
    )
    labels = {}
    for namespace, item in zip(namespaces, items, strict=True):
        if item is None:
            cause = f"namespace {namespace} does not exist"
            raise ReloaderError(Reason.NOT_FOUND, cause, "create it, or name another with -n")
        if isinstance(item, dict):
            labels[namespace] = item["metadata"].get("labels") or {}
    needs_issuers = any(server.was_written_by_us for server in servers)
    return replace(
        facts,
        labels=labels,
        signers=dict(zip(signed, signers, strict=True)),
        issuers=await issuers_by_target(discovery) if needs_issuers else {},
        missed=discovery.missed,
    )


def _namespaces(found: list[Group]) -> set[str]:
    """Return the namespaces of the Services, and of the Secrets, which a sidecar may read from elsewhere."""
    services = (webhook.entry.service for group in found for webhook in group.webhooks)
    of_secrets = {server.namespace for group in found for server in group.servers}
    return of_secrets | {service.namespace for service in services if service}


async def _with_namespaces(discovery: Discovery, dialler: Dialler, facts: Facts, names: list[str]) -> Facts:
    async def pods_in(namespace: str) -> tuple[Pod, ...]:
        return (await discovery.pods(namespace, {}) or ()) if is_namespace(namespace) else ()

    async def shake_hands(entry: Entry, backend: WebhookBackend) -> Served:
        # With no Secret to compare, a handshake would tell nothing.
        with discovery.waiting_for(f"the replicas of {entry.service}", TIMEOUT_SECONDS):
            answers = await dialler.answers(entry, backend.route) if backend.secrets else {}
        return Served(backend.route, backend.unseen, answers)

    every = (webhook.entry for webhook in facts.webhooks)
    entries = {entry.service: entry for entry in every if entry.service and entry.service.namespace in names}
    backends, pods = await asyncio.gather(
        asyncio.gather(*map(discovery.backend, entries.values())), asyncio.gather(*map(pods_in, names))
    )
    served = await asyncio.gather(*map(shake_hands, entries.values(), backends))
    return replace(
        facts,
        backends={**facts.backends, **dict(zip(entries, backends, strict=True))},
        served={**facts.served, **dict(zip(entries, served, strict=True))},
        pods={**facts.pods, **dict(zip(names, pods, strict=True))},
    )


async def _free_name(discovery: Discovery, facts: Facts, group: Group, home: str | None) -> Name | Fault:
    """Find a name for the signer Secret that no Secret has and no pod mounts.

    The issuer would sign with a CA that it found there, and a pod that mounts it would get the CA's key.
    """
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
