"""Read what the takeover depends on. Only GETs to the API server."""

import asyncio
from dataclasses import replace

from reloader.adopt.facts import Facts
from reloader.adopt.groups import Server, groups
from reloader.audit.discovery import Discovery
from reloader.errors import Fault, Reason, ReloaderError
from reloader.issuer.config.definitions import Name
from reloader.kube.cabundles import Reference
from reloader.kube.resources import NAMESPACES, SECRETS, is_namespace

_SIGNER_SUFFIXES = ("signer", *(f"signer-{number}" for number in range(2, 10)))


async def gather(discovery: Discovery, named: tuple[Reference, ...], signer_namespace: str | None) -> Facts:
    """Raises ReloaderError if the objects cannot be read."""
    for fault in (await discovery.webhooks(named))[1].values():
        raise ReloaderError.of(fault)
    webhooks, unread = await discovery.webhooks()
    for fault in unread.values():
        raise ReloaderError.of(fault.about("cannot tell which other objects call the same servers"))

    facts = Facts(named=named, webhooks=tuple(webhooks))
    # Only pods of its own namespace can mount a Secret, so other namespaces' Secrets are never read.
    while reached := _namespaces(facts) - facts.pods.keys():
        facts = await _with_namespace(discovery, facts, min(reached))

    servers = [server for group in groups(facts) for server in group.servers]
    labels = {}
    for namespace in {each.namespace for each in servers} | {signer_namespace}:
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
        each.secret.name: await _free_name(discovery, facts, each, signer_namespace or each.namespace)
        for each in servers
    }
    return replace(facts, labels=labels, signers=signers, missed=discovery.missed)


def _namespaces(facts: Facts) -> set[str]:
    called = (each.entry.service for group in groups(facts) for each in group.webhooks)
    return {each.namespace for each in called if each}


async def _with_namespace(discovery: Discovery, facts: Facts, namespace: str) -> Facts:
    entries = {
        called: each.entry
        for each in facts.webhooks
        if (called := each.entry.service) and called.namespace == namespace
    }
    backends = await asyncio.gather(*map(discovery.backend, entries.values()))
    pods = await discovery.pods(namespace, {}) if is_namespace(namespace) else None
    return replace(
        facts,
        backends={**facts.backends, **dict(zip(entries, backends, strict=True))},
        pods={**facts.pods, namespace: pods or ()},
    )


async def _free_name(discovery: Discovery, facts: Facts, server: Server, namespace: str) -> Name | Fault:
    """The issuer would sign with a CA that it found there, and a pod that mounts it would get the key."""
    mounted = {mount.secret for pod in facts.pods.get(namespace, ()) for mount in pod.mounts}
    names = [f"{server.secret.mount.secret}-{suffix}" for suffix in _SIGNER_SUFFIXES]
    for name in (each for each in names if each not in mounted):
        found = await discovery.get(SECRETS, name, namespace)
        if found is None:
            return Name(namespace, name)
        if isinstance(found, Fault):
            return found.about("cannot tell which name is free for the signer")
    cause = f"the signer's names, {names[0]} to {names[-1]}, are all taken in namespace {namespace}"
    return Fault(Reason.CONFLICT, cause, "name another namespace for it with -n")
