"""The way out of a takeover, as one script. Pure.

The issuer hands back before the earlier manager is turned on, since a rotator that finds our leaf makes a
new CA at once. The definition goes last, so the script can be run again after any failure.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from reloader.adopt.helm import Release, setting, value_at
from reloader.issuer.config.definitions import BundleKey, Definition, Name
from reloader.kube.resources import SECRETS
from reloader.survey import shell as sh
from reloader.survey.facts import DeployedDefinition
from reloader.survey.managers.row import Manager, Recipe
from reloader.survey.shell import Raw, Shell, joined, stop
from reloader.survey.webhooks import Webhook

_OUR_CHART, _THEIR_CHART = "./helm", '"$CHART"'
_DONE = "--for=jsonpath={.metadata.annotations.webhook-cert-reloader/hand-back}=done"


@dataclass(frozen=True, kw_only=True)
class Takeover:
    """What `adopt --undo` has read."""

    #: The arguments that printed the script.
    named: tuple[str, ...]
    issuer: DeployedDefinition
    definitions: tuple[Definition, ...]
    #: All that the definitions serve.
    webhooks: tuple[Webhook, ...]
    #: The issuer's release, if Helm installed it.
    ours: Release | None = None
    theirs: Release | None = None
    #: Who managed the certificate before. None if nothing shows that.
    manager: Manager | None = None
    #: Whether a target will be left with a last leaf of ours, since it has no backup that will do.
    lacks_backup: bool = False
    #: As kubectl's `-n` and `KIND/NAME`, the workloads that serve the webhooks.
    workloads: tuple[tuple[str, str], ...] = ()
    shell: Shell = field(default_factory=Shell)

    @property
    def recipe(self) -> Recipe | None:
        """The program's recipe, if its release has that recipe's values."""
        recipe = self.manager.recipe if self.manager else None
        is_applied = recipe and recipe.values and self.theirs and _has(self.theirs.values, recipe)
        return recipe if is_applied and recipe and not recipe.undo_by_hand else None

    @property
    def keys(self) -> list[str] | None:
        """The definitions' keys in the chart's `issuer.definitions`. None if one of them is not there."""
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


def way_out(takeover: Takeover) -> tuple[str, ...]:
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
    return sh.subshell([*variables, *sh.if_still_advised(again, sh.mark_of(steps)), *steps])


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
