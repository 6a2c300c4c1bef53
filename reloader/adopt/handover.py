"""Write the steps that stop whatever wrote the Secrets and the caBundles so far.

Each command may be run twice. A note without commands is a step that the user takes by hand.
"""

from collections.abc import Iterator

from reloader.adopt.groups import Group, Server
from reloader.adopt.helm import Release, setting
from reloader.adopt.notes import Note, listed
from reloader.survey.managers import HELM_RELEASE, helm_release, injector_annotations, manager_named
from reloader.survey.managers.row import Manager, Recipe
from reloader.survey.managers.table import OLM
from reloader.survey.shell import Raw, Shell, requiring
from reloader.survey.webhooks import Webhook

_CHART = '"$CHART"'
_SELF_INJECTING = "docs/takeover.md#recipes-for-charts"


def checks(group: Group, shell: Shell) -> Iterator[Note]:
    if upgrade := group.upgrade:
        recipe, release = upgrade
        text = f"Check that CHART names the chart {recipe.name}, as REPOSITORY/NAME or a path."
        yield Note(text, (requiring("CHART"), *release.check(shell, _CHART, recipe.name)))


def handover(group: Group, shell: Shell) -> Iterator[Note]:
    """Yield what to do before the issuer starts."""
    if any(server.was_written_by_us for server in group.servers):
        yield Note(
            "An issuer of ours has written these objects before, and no Deployment of it was found. If it "
            "runs elsewhere, stop it, or the two will fight."
        )
    if not (upgrade := group.upgrade):
        yield from _without_recipe(group, shell)
    elif not upgrade[0].is_issuer_first:
        yield from _with_recipe(group, *upgrade, shell)


def follow_up(group: Group, shell: Shell) -> Iterator[Note]:
    """Yield the steps that come last, since a field that is no longer rendered takes the old CA along."""
    if upgrade := group.upgrade:
        yield from _with_recipe(group, *upgrade, shell) if upgrade[0].is_issuer_first else ()
    elif rendered := listed(each.reference for each in group.injected if _is_in_manifests(each)):
        yield Note(
            f"Take the caBundle out of the manifests of {rendered}. A client-side apply, as Helm 3's, then "
            "removes the field once, and calls fail for the moment until the issuer has put it back."
        )


def _with_recipe(group: Group, recipe: Recipe, release: Release, shell: Shell) -> Iterator[Note]:
    for server in group.servers:
        if recipe.renders_certificates:
            yield _keep_from_helm(server, shell)
        yield from _release_from_owners(server, shell)
    values = ["--version", Raw('"$version"'), "--reuse-values", "-f", f"{recipe.folder}/values.yaml"]
    if recipe.policy_value and all(webhook.failure_policy == "Ignore" for webhook in group.webhooks):
        values += setting({recipe.policy_value: "Ignore"})
    yield Note(
        f"Turn off {recipe.name}'s own certificates, with the recipe's values. Keep those in later upgrades.",
        (release.upgrade(shell, _CHART, *values),),
    )


def _without_recipe(group: Group, shell: Shell) -> Iterator[Note]:
    writers: dict[str, list[Webhook]] = {}
    for webhook in group.injected:
        yield from _stop_injector(webhook, shell)
        is_unstopped = manager_named(webhook.writer) in (None, OLM) or _is_in_manifests(webhook)
        if webhook.writer and is_unstopped:
            writers.setdefault(webhook.writer.name, []).append(webhook)
        yield from _check_chart(webhook)
    yield from (_stop_writer(name, webhooks) for name, webhooks in writers.items())
    for server in group.servers:
        if HELM_RELEASE in server.secret.annotations and group.injected:
            yield _keep_from_helm(server, shell)
        for manager in server.managers:
            yield from _stop_issuing(server, manager, shell)
        # Last, since cert-manager and OpenShift make themselves its owner again for as long as they run.
        yield from _release_from_owners(server, shell) if group.injected else ()


def _stop_injector(webhook: Webhook, shell: Shell) -> Iterator[Note]:
    if removals := [f"{name}-" for name in injector_annotations(webhook)]:
        yield Note(
            "Stop the injector, which would put its own CA back. Take the annotation out of your manifests "
            "too.",
            (shell.kubectl("annotate", str(webhook.reference), *removals),),
        )


def _stop_writer(name: str, webhooks: list[Webhook]) -> Note:
    where = listed(each.reference for each in webhooks)
    if _is_in_manifests(webhooks[0]):
        return Note(
            f"The caBundle of {where} is in the manifests that {name!r} applies. Hold back their next apply, "
            "which would reset it. Have a GitOps tool ignore the field: examples/gitops."
        )
    return Note(
        f"The caBundle of {where} was last written by {name!r}. If that still runs, stop it from doing so, "
        f"or it will fight the issuer. If it cannot be stopped, see {_SELF_INJECTING}."
    )


def _check_chart(webhook: Webhook) -> Iterator[Note]:
    """An injector takes the field over from Helm, so `managedFields` hides what the chart renders."""
    if (found := helm_release(webhook.annotations)) and not _is_in_manifests(webhook):
        yield Note(
            f"Check with 'helm get manifest {found[0]} -n {found[1]}' that the chart renders no caBundle, "
            "not even an empty one. If it does, its next upgrade resets the field, or fails under Helm 4."
        )


def _is_in_manifests(webhook: Webhook) -> bool:
    return bool(webhook.writer and webhook.writer.applies_manifests)


def _keep_from_helm(server: Server, shell: Shell) -> Note:
    return Note(
        "Mark the Secret, since Helm deletes one that its chart no longer renders.",
        (shell.on_secret(server.secret.name, "annotate", "--overwrite", "helm.sh/resource-policy=keep"),),
    )


def _release_from_owners(server: Server, shell: Shell) -> Iterator[Note]:
    secret = server.secret
    if secret.owners:
        orphan = '--patch={"metadata":{"ownerReferences":null}}'
        yield Note(
            f"Release Secret {secret.name}, which would be deleted with {listed(map(repr, secret.owners))}. "
            "Do not delete that owner before this step.",
            (shell.on_secret(secret.name, "patch", "--type=merge", orphan),),
        )


def _stop_issuing(server: Server, manager: Manager | None, shell: Shell) -> Iterator[Note]:
    secret = server.secret
    if manager is None:
        writer = f"{secret.writer.name!r} last wrote" if secret.writer else "Nothing shows what writes"
        yield Note(f"{writer} {secret.name}. If a Job, an operator or a manifest writes it, stop that.")
    elif manager.stop:
        commands = manager.stop_commands(secret, server.webhooks)
        yield Note(
            manager.stop.format(secret=secret.name),
            tuple(shell.kubectl(*words, namespace=secret.namespace) for words in commands),
        )
