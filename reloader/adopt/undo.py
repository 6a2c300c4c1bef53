"""Find a takeover, and write one script that undoes it.

The issuer hands back before the earlier manager is turned on, since a rotator that finds our leaf makes a
new CA at once. The definition goes last, so the script can be run again after any failure.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from reloader.adopt.gather import all_webhooks
from reloader.adopt.helm import Release, history_in, release_of, setting, value_at
from reloader.adopt.inputs import Settings
from reloader.errors import Fault, Reason, ReloaderError, interpreting
from reloader.issuer.config.definitions import BundleKey, Definition, Name, Target
from reloader.issuer.stored.backups import read_backups
from reloader.kube.cabundles import Reference
from reloader.kube.resources import SECRETS, Object, Query, secret_data
from reloader.pki.cabundle import certificates_in
from reloader.survey import shell as sh
from reloader.survey.discovery import Discovery
from reloader.survey.issuers import find_issuers
from reloader.survey.managers import earlier_manager, helm_release, program_of
from reloader.survey.managers.row import Installation, Manager, Recipe
from reloader.survey.observations import DeployedDefinition
from reloader.survey.secrets import serving_secret
from reloader.survey.shell import Raw, Shell, joined, stop
from reloader.survey.webhooks import Webhook
from reloader.trust.expiry import warning_time

_OUR_CHART, _THEIR_CHART = "./helm", '"$CHART"'
_DONE = "--for=jsonpath={.metadata.annotations.webhook-cert-reloader/hand-back}=done"


@dataclass(frozen=True, kw_only=True)
class Takeover:
    #: These arguments printed the script.
    named: tuple[str, ...]
    issuer: DeployedDefinition
    definitions: tuple[Definition, ...]
    webhooks: tuple[Webhook, ...]
    #: These are the Helm releases of the issuer and of the program.
    ours: Release | None = None
    theirs: Release | None = None
    #: This manager had the certificate before the takeover, as far as anything shows.
    manager: Manager | None = None
    #: Whether a target will be left with a last leaf of ours, since it has no backup that will do.
    lacks_backup: bool = False
    #: These workloads serve the webhooks. Each is a namespace and a `KIND/NAME`.
    workloads: tuple[tuple[str, str], ...] = ()
    shell: Shell = field(default_factory=Shell)

    @property
    def recipe(self) -> Recipe | None:
        """Return the program's recipe, if its release has that recipe's values."""
        recipe = self.manager.recipe if self.manager else None
        is_applied = recipe and recipe.values and self.theirs and _has(self.theirs.values, recipe)
        return recipe if is_applied and recipe and not recipe.undo_by_hand else None

    @property
    def keys(self) -> list[str] | None:
        """Return the definitions' keys in the chart's `issuer.definitions`, or None if one is missing."""
        if not (self.ours and isinstance(given := value_at(self.ours.values, "issuer.definitions"), dict)):
            return None
        signers = {str(value_at(one, "signer.secret")): key for key, one in given.items()}
        found = [
            signers.get(
                str(signer), signers.get(signer.name) if signer.namespace == self.ours.namespace else None
            )
            for signer in (definition.signer for definition in self.definitions)
        ]
        return None if None in found else list(filter(None, found))


def undo_script(takeover: Takeover) -> tuple[str, ...]:
    shell, recipe, theirs = takeover.shell, takeover.recipe, takeover.theirs
    checks = (
        list(takeover.ours.check(shell, _OUR_CHART, "webhook-cert-reloader"))
        if takeover.ours and takeover.keys
        else []
    )
    if recipe and theirs:
        checks += theirs.check(shell, _THEIR_CHART, recipe.name)
    steps = [*checks, *_hand_back(takeover), *_resume(takeover), *_verify(takeover), *_leave(takeover)]
    again = shell.command("reloader", "adopt", "--undo", *takeover.named)
    variables = [sh.requiring("CHART")] if recipe else []
    return sh.subshell([*variables, *sh.if_still_advised(again, sh.digest_of(steps)), *steps])


def _hand_back(takeover: Takeover) -> Iterator[str]:
    shell, signers = takeover.shell, [definition.signer for definition in takeover.definitions]
    if takeover.ours and (keys := takeover.keys):
        yield _say("Handing back.")
        request = setting({"issuer.definitions": {key: {"handBack": True} for key in keys}})
        yield takeover.ours.upgrade(shell, _OUR_CHART, "--reuse-values", *request)
    elif not all(definition.hand_back for definition in takeover.definitions):
        yield stop(
            f"Add handBack: true to the issuer's definition of {_listed(signers)}, and print this again."
        )
        return
    for definition in takeover.definitions:
        if not definition.is_external:  # The issuer writes nothing on such a signer.
            yield shell.on_secret(str(definition.signer), "wait", _DONE, "--timeout=30m")
    status = "reloader", "status", *map(str, signers), "--wait", "30m"
    if takeover.ours:
        yield shell.command(*status)
    else:  # It finds only the chart's issuers by itself.
        config = shell.command(*status, "--config=/dev/stdin", *takeover.issuer.flags)
        yield f"{takeover.issuer.read_config(shell)} | {config}"


def _resume(takeover: Takeover) -> Iterator[str]:
    manager, recipe, release, shell = takeover.manager, takeover.recipe, takeover.theirs, takeover.shell
    if manager is None or not manager.resume:
        return
    targets = [target.secret for definition in takeover.definitions for target in definition.targets]
    must_go = _secrets(takeover) if manager.keeps_foreign_pair and takeover.lacks_backup else []
    if not (recipe and release):
        words = (manager.recipe and manager.recipe.undo_by_hand) or manager.resume
        first = f"Delete Secret {_listed(must_go)}, which it would keep and never renew. " if must_go else ""
        then = "Then set RESUMED=yes, and run this again."
        request = f"{first}{words.format(secret=f'Secret {_listed(targets)}')} {then}"
        yield f'[ "${{RESUMED:-}}" = yes ] || {{ {stop(request)}; }}'
        return

    yield _say(f"Turning {recipe.name}'s own certificates on again.")
    flags = ["--version", Raw('"$version"'), "--reuse-values", *setting(_earlier_values(release, recipe))]
    if recipe.renders_certificates:  # The issuer owns those fields now, and may have made the Secret.
        yield "case $about in *server-side*) force=--force-conflicts;; *) force=;; esac"
        flags += "--take-ownership", Raw("$force")
    upgrade = release.upgrade(shell, _THEIR_CHART, *flags)
    yield from _without(must_go, upgrade, takeover) if must_go else [upgrade]


def _without(secrets: list[Name], upgrade: str, takeover: Takeover) -> Iterator[str]:
    """Delete the Secrets for the manager to make them again. Any that it has not made is put back."""
    shell = takeover.shell
    yield _say("It would keep our last leaf for good, so that goes. Calls fail until the pods restart.")
    yield from sh.saving({secret.name: shell.on_secret(str(secret), "get") for secret in secrets})
    get, create = shell.kubectl("get", "-f", Raw('"$1"')), shell.kubectl("create", "-f", Raw('"$1"'))
    yield f"restore() {{ {get} > /dev/null || {create}; }}"
    steps = [*(shell.on_secret(str(secret), "delete") for secret in secrets), upgrade]
    for namespace, workload in takeover.workloads:
        steps.append(shell.kubectl("rollout", "restart", workload, namespace=namespace))
        steps.append(shell.kubectl("rollout", "status", workload, "--timeout=5m", namespace=namespace))
    steps += (shell.on_secret(str(secret), "get") for secret in secrets)
    restores = [f'restore "$saved/{secret.name}.yaml"' for secret in secrets]
    yield from sh.subshell(sh.followed_by(restores, steps))


def _verify(takeover: Takeover) -> Iterator[str]:
    objects = dict.fromkeys(str(webhook.reference) for webhook in takeover.webhooks)
    audit = takeover.shell.command("reloader", "audit", *objects, "-A")
    yield _say("Checking that calls pass. The kubelet needs up to two minutes for a new pair.")
    yield f"for try in $(seq 30); do {audit} > /dev/null && break; sleep 5; done"
    yield audit
    if takeover.manager and takeover.manager.renews:
        idle = stop("Nothing renews the certificate. See to that, and run this again.")
        yield f"report=$({audit} --json)"
        yield f"""case $report in *'"renews": false'* | *'"renews": null'*) {idle};; esac"""
    else:
        yield _say("No program renews this certificate, as before the takeover. EXPIRES says when it ends.")


def _leave(takeover: Takeover) -> Iterator[str]:
    signers, ours = _listed([definition.signer for definition in takeover.definitions]), takeover.ours
    if not (ours and (keys := takeover.keys)):
        yield _say(f"Done. Take the definition of {signers} out of the issuer's config.")
        return
    definitions = value_at(ours.values, "issuer.definitions")
    assert isinstance(definitions, dict)
    values: dict[str, object] = {"issuer.definitions": dict.fromkeys(keys)}
    has_others = any(one for key, one in definitions.items() if key not in keys)
    if not (
        has_others or any(value_at(ours.values, one) for one in ("issuer.certificates", "sidecar.service"))
    ):
        values["issuer.enabled"] = False  # The chart refuses an issuer with nothing to issue.
    # --reuse-values would keep a key that is set to null.
    yield ours.upgrade(takeover.shell, _OUR_CHART, "--reset-then-reuse-values", *setting(values))
    yield _say(f"Done. Delete Secret {signers} when you no longer want our CA.")


def _earlier_values(release: Release, recipe: Recipe) -> dict[str, object]:
    """Return what the user had set before the recipe's values, and for the rest the chart's defaults."""
    before = next((values for values in release.history if not _has(values, recipe)), {})
    found = {path: value_at(before, path) for path in recipe.values}
    return {
        path: default if found[path] is None else found[path] for path, (_, default) in recipe.values.items()
    }


def _has(values: Mapping[str, object], recipe: Recipe) -> bool:
    return all(value_at(values, path) == ours for path, (ours, _) in recipe.values.items())


def _secrets(takeover: Takeover) -> list[Name]:
    places = (place for definition in takeover.definitions for place in definition.places)
    bundles = [place.name for place in places if isinstance(place, BundleKey) and place.resource is SECRETS]
    return [target.secret for definition in takeover.definitions for target in definition.targets] + bundles


def _listed(names: list[Name]) -> str:
    return ", ".join(map(str, names))


def _say(words: str) -> str:
    return joined("echo", words)


async def find_takeover(discovery: Discovery, settings: Settings, now: datetime) -> Takeover:
    """Find the one issuer that serves the named objects. Raises ReloaderError if there is not just one."""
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
    remedy = "if one runs outside the cluster, follow docs/takeover.md#leaving by hand"
    return Fault(Reason.NOT_FOUND, f"no Deployment of our issuer has a target for {named[0]}", remedy)


def _manager_before(seen: Installation) -> Manager | None:
    """A known program is the earlier manager, unless a manager of another kind has left its traces."""
    found, program = earlier_manager(seen), program_of([seen.webhook])
    return program if program and (found is None or found.name == program.name) else found


def _has_foreign_leaf(
    secret: Object | Fault | None, definition: Definition, target: Target, now: datetime
) -> bool:
    """Whether the Secret or one of its backups has a leaf from another CA that is not about to expire."""
    if isinstance(secret, Fault):
        raise ReloaderError.of(secret)
    data = secret_data(secret) if secret else {}
    our_ca = f"{definition.signer.namespace}_{definition.signer.name}"[
        :40
    ].encode()  # Our CAs' names begin so.
    chains = (certificates_in(values.get(target.keys.cert, b"")) for values in (data, *read_backups(data)))
    leaves = (chain[0] for chain in chains if chain)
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
