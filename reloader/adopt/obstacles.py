"""Find the reasons to give no config: it would rest on a guess, or the issuer could not follow it."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from reloader.adopt.groups import Group, Server
from reloader.adopt.inputs import Facts
from reloader.adopt.target import part_names
from reloader.errors import Fault, Reason
from reloader.issuer.stored.annotations import TLS_TYPE
from reloader.pki.pair import CERT, KEY
from reloader.survey.managers import manager_named
from reloader.survey.managers.table import GARDENER, RELOADER
from reloader.survey.renewal import our_issuer_is_overdue
from reloader.survey.webhooks import Webhook

_BY_HAND = "write the config by hand, as in docs/takeover.md#taking-over-by-hand"
#: The issuer writes a caBundle first, and the leaf once that has settled.
_LONGEST_TAKEOVER = timedelta(hours=1)


def obstacles(facts: Facts, group: Group, now: datetime) -> Iterator[Fault]:
    if (recipe := group.recipe) and recipe.why_not_derived:
        remedy = f"use the recipe in {recipe.folder}, by the steps in docs/takeover.md#recipes-for-charts"
        yield Fault(
            Reason.BAD_CONFIG, f"{group.objects[0]} is {recipe.name}'s, and {recipe.why_not_derived}", remedy
        )
        return
    if not group.webhooks:
        yield Fault(Reason.NOT_FOUND, f"{group.objects[0]} calls no server", "name an object that does")
    for webhook in group.without_secret:
        fault = _why_no_secret(facts, webhook)
        if any(webhook.reference == one.reference for each in group.servers for one in each.webhooks):
            remedy = "the issuer sets every caBundle of an object, so move that webhook to another one"
            fault = replace(fault, remedy=remedy)
        yield fault.about(f"{webhook.reference} {webhook.entry.name}".rstrip())
    for server in group.servers:
        if unfit := _why_taken(facts, server, now) or _why_no_target(server):
            yield unfit.about(f"Secret {server.secret.name}")
    if group.servers and isinstance(signer := facts.signers[group.servers[0].secret.name], Fault):
        yield signer


def _why_no_secret(facts: Facts, webhook: Webhook) -> Fault:
    called, host, backend = webhook.entry.service, webhook.entry.host, facts.backend(webhook)
    if backend is None:
        return Fault(Reason.NO_SERVICE, f"it calls {host} by URL, which leads to no pod or Secret", _BY_HAND)
    if backend.unseen:
        return backend.unseen
    if backend.route.fault and backend.route.fault.reason is Reason.NO_SERVICE:
        return backend.route.fault
    if not backend.route.selector:
        return Fault(Reason.NO_MATCH, f"{called} has no selector, so its pods are not known", _BY_HAND)
    if backend.pods is None:
        return next(fault for what, fault in facts.missed.items() if what.startswith("list"))
    if not backend.pods:
        cause = f"{called} selects no pod, Deployment, StatefulSet or DaemonSet"
        return Fault(Reason.NO_MATCH, cause, "deploy its server, or correct its selector")
    if any(each.exists is None for each in backend.secrets):
        return facts.missed["get secrets"]
    if not backend.secrets:
        cause = f"the pods of {called} mount no Secret, so they make their pair or fetch it themselves"
        return Fault(
            Reason.MISSING, cause, f"look for a recipe in docs/takeover.md#recipes-for-charts, or {_BY_HAND}"
        )
    for secret in backend.secrets:
        if secret.chain and secret.chain.covers(host) and secret.chain.leaf.is_ca:
            cause = (
                f"Secret {secret.name} holds a CA that is named {host}, and no replica was seen to serve it"
            )
            remedy = "if the server signs its own leaf with that CA, as istiod does, leave it as it is"
            return Fault(Reason.CONFLICT, cause, remedy)
    mounted = ", ".join(each.mount.secret for each in backend.secrets)
    cause = f"of the Secrets that its pods mount ({mounted}), none has a pair that is clearly for {host}"
    return Fault(Reason.NO_MATCH, cause, _BY_HAND)


def _why_taken(facts: Facts, server: Server, now: datetime) -> Fault | None:
    """Our issuer's labels outlive it, so they count only beside a sign that it still runs."""
    secret, cause = server.secret, "the issuer manages it already"
    remedy = "a second signer would fight it, so edit the config that it runs with"
    if issuer := facts.issuers.get(secret.name):
        return Fault(Reason.CONFLICT, f"{cause}, as Deployment {issuer.deployment.name}", remedy)
    if secret.has_our_leaf and not our_issuer_is_overdue(secret, now):
        return Fault(Reason.CONFLICT, cause, remedy)
    if not secret.has_our_labels and any(_is_being_taken_over(webhook, now) for webhook in server.webhooks):
        return Fault(Reason.CONFLICT, f"{cause}, or wrote its caBundle within the hour", remedy)
    return None


def _is_being_taken_over(webhook: Webhook, now: datetime) -> bool:
    if not (webhook.writer and manager_named(webhook.writer) is RELOADER):
        return False
    return now - (webhook.writer.wrote_at or now) < _LONGEST_TAKEOVER


def _why_no_target(server: Server) -> Fault | None:
    secret, parts = server.secret, part_names(server.secret)
    if _holds_a_ca(server):
        cause = "its pair is a CA's, which may sign for others, and the issuer does not replace a CA's key"
        return Fault(Reason.CONFLICT, cause, "have the server mount a leaf of its own")
    if GARDENER in server.managers:
        remedy = "see docs/takeover.md#taking-over-by-hand"
        return Fault(Reason.CONFLICT, "Gardener deletes its Secrets, so the issuer cannot keep one", remedy)
    if secret.is_immutable:
        return Fault(Reason.LOCKED, "it is immutable", "have the pods mount a copy that is not")
    if parts is None and secret.keys:
        cause = f"its keys ({', '.join(secret.keys)}) make no pair, so we cannot tell which the server reads"
        return Fault(Reason.MALFORMED, cause, _BY_HAND)
    if parts and parts.cert == parts.key:
        cause = f"its {parts.cert} holds both the certificate and the key, which the issuer writes apart"
        return Fault(Reason.BAD_CONFIG, cause, "have the server read two keys")
    if parts and secret.type == TLS_TYPE and (parts.cert, parts.key) != (CERT, KEY):
        cause = f"its pair is in {parts.cert} and {parts.key}, but its type is {TLS_TYPE}"
        return Fault(Reason.BAD_CONFIG, cause, "have the pods mount an Opaque copy")
    return None


def _holds_a_ca(server: Server) -> bool:
    secret, hosts = server.secret, [webhook.entry.host for webhook in server.webhooks]
    return bool(secret.chain and secret.leaf and secret.leaf.is_ca_besides(hosts))
