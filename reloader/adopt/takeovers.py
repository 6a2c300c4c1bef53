"""Find the takeover that `adopt --undo` is to end. It writes nothing."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from reloader.adopt.gather import all_webhooks
from reloader.adopt.helm import Release, history_in, release_of
from reloader.adopt.settings import Settings
from reloader.adopt.undo import Takeover
from reloader.errors import Fault, Reason, ReloaderError, interpreting
from reloader.issuer.config.definitions import Definition, Target
from reloader.kube.cabundles import Reference
from reloader.kube.resources import SECRETS, Object, Query, secret_data
from reloader.pki.go.pool import certificates_in
from reloader.survey.discovery import Discovery
from reloader.survey.facts import DeployedDefinition
from reloader.survey.issuers import find_issuers
from reloader.survey.managers import earlier_manager, helm_release, program_of
from reloader.survey.managers.row import Installation, Manager
from reloader.survey.secrets import serving_secret
from reloader.survey.webhooks import Webhook
from reloader.trust.expiry import warning_time

#: The keys that may hold the leaf after a hand-back: its two backups, and its own.
_PREFIXES = "replaced-last.", "replaced.", ""


async def find_takeover(discovery: Discovery, settings: Settings, now: datetime) -> Takeover:
    """Raises ReloaderError unless exactly one issuer serves the named objects, and they can be read."""
    named = settings.objects
    installed, _ = await asyncio.gather(find_issuers(discovery), discovery.webhooks())
    known = await all_webhooks(discovery, named)
    asked = [webhook for webhook in known if webhook.reference in named]
    issuers = _serving(installed, _with_their_program(asked, known))
    if len({issuer.deployment.name for issuer in issuers}) != 1:
        raise ReloaderError.of(_why_not_one(issuers, named, discovery))
    definitions = tuple(issuer.definition for issuer in issuers)
    webhooks = tuple(one for one in known if any(each.targets_for(one.entry.host) for each in definitions))
    if len({program_of([webhook]) for webhook in webhooks} - {None}) > 1:
        raise ReloaderError(Reason.CONFLICT, "these objects belong to several programs", "undo one at a time")

    targets = [(one, target) for one in definitions for target in one.targets]
    backends, secrets = await asyncio.gather(
        asyncio.gather(*(discovery.backend(webhook.entry) for webhook in webhooks)),
        asyncio.gather(
            *(discovery.get(SECRETS, one.secret.name, one.secret.namespace) for _, one in targets)
        ),
    )
    managers, workloads = [], set()
    for webhook, backend in zip(webhooks, backends, strict=True):
        secret, pods = serving_secret(backend.secrets, webhook.entry.host), backend.pods or ()
        managers.append(_manager_before(Installation(webhook, secret, pods)))
        if called := webhook.entry.service:
            workloads |= {(called.namespace, pod.workload) for pod in pods if pod.workload}
    backups = [_has_foreign_leaf(item, *target, now) for item, target in zip(secrets, targets, strict=True)]
    ours = helm_release(issuers[0].deployment.annotations)
    return Takeover(
        named=tuple(map(str, named)),
        issuer=issuers[0],
        definitions=definitions,
        webhooks=webhooks,
        ours=await _with_history(discovery, Release(*ours) if ours else None),
        theirs=await _with_history(discovery, release_of(webhooks)),
        manager=next(filter(None, managers), None),
        lacks_backup=not all(backups),
        workloads=tuple(sorted(workloads)),
        shell=settings.shell,
    )


def _with_their_program(asked: Sequence[Webhook], known: Sequence[Webhook]) -> list[Webhook]:
    """One value turns all of a program's certificates on, so all its definitions end together."""
    program = program_of(asked)
    namespaces = {one.entry.service.namespace for one in asked if one.entry.service}
    near = (one for one in known if one.entry.service and one.entry.service.namespace in namespaces)
    return [*asked, *(one for one in near if program and program.runs(one))]


def _serving(issuers: Sequence[DeployedDefinition], webhooks: Sequence[Webhook]) -> list[DeployedDefinition]:
    hosts = {webhook.entry.host for webhook in webhooks}
    return [one for one in issuers if any(map(one.definition.targets_for, hosts))]


def _why_not_one(
    issuers: Sequence[DeployedDefinition], named: Sequence[Reference], discovery: Discovery
) -> Fault:
    if issuers:
        return Fault(Reason.CONFLICT, "several issuers serve these objects", "undo one at a time")
    if unread := next(iter(discovery.missed.values()), None):
        return unread.about("cannot look for the issuer")
    remedy = "if one runs outside the cluster, follow docs/leaving.md by hand"
    return Fault(Reason.NOT_FOUND, f"no Deployment of our issuer has a target for {named[0]}", remedy)


def _manager_before(seen: Installation) -> Manager | None:
    """A program's row counts unless a manager of another kind has left its marks."""
    found, program = earlier_manager(seen), program_of([seen.webhook])
    return program if program and (found is None or found.name == program.name) else found


def _has_foreign_leaf(
    secret: Object | Fault | None, definition: Definition, target: Target, now: datetime
) -> bool:
    """Whether the Secret or one of its backups has a leaf from another CA that is not about to expire."""
    if isinstance(secret, Fault):
        raise ReloaderError.of(secret)
    data = secret_data(secret) if secret else {}
    our_ca = f"{definition.signer.namespace}_{definition.signer.name}"[:40].encode()  # Its name begins so.
    leaves = (
        leaf for prefix in _PREFIXES for leaf in certificates_in(data.get(prefix + target.keys.cert, b""))[:1]
    )
    return any(
        our_ca not in leaf.issuer and leaf.not_after - now > warning_time(leaf.not_after - leaf.not_before)
        for leaf in leaves
    )


async def _with_history(discovery: Discovery, release: Release | None) -> Release | None:
    if release is None:
        return None
    records = await discovery.listed(Query(SECRETS, release.namespace, f"owner=helm,name={release.name}"))
    with interpreting(f"Helm's record of release {release.namespace}/{release.name}"):
        return replace(release, history=history_in(records))
