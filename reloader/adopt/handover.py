"""The steps that stop whatever wrote the Secrets and the caBundles so far. Pure."""

from collections.abc import Iterator

from reloader.adopt.groups import Group, Server
from reloader.adopt.notes import Command, Note, listed
from reloader.adopt.recipes import Recipe
from reloader.kube.resources import is_object_name
from reloader.survey.managers import (
    CERTIFICATE_NAME,
    HELM_RELEASE,
    INJECTORS,
    Manager,
    helm_release,
    manager_writing,
)
from reloader.survey.shell import Raw
from reloader.survey.webhooks import Webhook

_SELF_INJECTING = "docs/charts.md#programs-that-inject-for-themselves"
_OPENSHIFT_PREFIXES = "service.beta.openshift.io", "service.alpha.openshift.io"
#: While these run, they make themselves the owner of the Secret again.
_RECLAIMING = {Manager.OPENSHIFT, Manager.CERT_MANAGER}


def handover(group: Group) -> Iterator[Note]:
    """What to do before the issuer starts."""
    if any(server.has_met_our_issuer for server in group.servers):
        yield Note(
            "An issuer of ours has written these objects before, and no Deployment of it was found. If it "
            "runs elsewhere, stop it, or the two will fight."
        )
    recipe, release = group.recipe, _release_of(group)
    if not (recipe and release):
        yield from _by_the_marks(group)
    elif not recipe.is_issuer_first:
        yield from _by_the_recipe(group, recipe, release)


def wait_for_leaves(group: Group) -> Iterator[Note]:
    """kubectl cannot wait for a Secret that does not exist."""
    is_ours = "--for=jsonpath={.metadata.labels.managed-by}=secrets-manager"
    for server in group.servers:
        if server.secret.exists:
            wait = _on_secret(server, "wait", is_ours, "--timeout=10m")
            yield Note("Wait until the issuer has written the new leaves.", (wait,))


def follow_up(group: Group) -> Iterator[Note]:
    """These come last: a field that is no longer rendered is removed, and the old CA with it."""
    recipe, release = group.recipe, _release_of(group)
    if recipe and release:
        if recipe.is_issuer_first:
            yield from _by_the_recipe(group, recipe, release)
        return
    if rendered := listed(each.reference for each in group.webhooks if _is_in_manifests(each)):
        yield Note(
            f"Take the caBundle out of the manifests of {rendered}. A client-side apply, as Helm 3's, then "
            "removes the field once, and calls fail for the moment until the issuer has put it back."
        )
    for server in group.servers:
        if Manager.HELM in server.managers:
            yield Note(
                f"Set the chart's values to use {server.secret.name} as an existing Secret. docs/charts.md "
                "has them for some charts."
            )


def _release_of(group: Group) -> tuple[str, str] | None:
    return next(filter(None, (helm_release(webhook.annotations) for webhook in group.webhooks)), None)


def _by_the_recipe(group: Group, recipe: Recipe, release: tuple[str, str]) -> Iterator[Note]:
    for server in group.servers:
        if recipe.drops_secrets:
            yield _keep_from_helm(server)
        yield from _release_from_owners(server)
    name, namespace = release
    values = f"{recipe.folder}/values.yaml"
    # CHART is not quoted, so that it can carry a version.
    upgrade = (
        "helm",
        "upgrade",
        name,
        Raw("${CHART:?}"),
        "-n",
        namespace,
        "--reuse-values",
        "-f",
        values,
        "--wait",
    )
    yield Note(
        f"Turn off {recipe.name}'s own certificates, with the recipe's values. CHART is that chart, with the "
        "--version that is installed. Keep these values in later upgrades.",
        (upgrade,),
    )


def _by_the_marks(group: Group) -> Iterator[Note]:
    writers: dict[str, list[Webhook]] = {}
    for webhook in group.webhooks:
        yield from _stop_injector(webhook)
        if webhook.writer and manager_writing(webhook) in (None, Manager.KYVERNO, Manager.OLM):
            writers.setdefault(webhook.writer.name, []).append(webhook)
    yield from (_stop_writer(name, webhooks) for name, webhooks in writers.items())
    for server in group.servers:
        if HELM_RELEASE in server.secret.annotations:
            yield _keep_from_helm(server)
        stop = [
            _stop_issuing(server, manager) for manager in server.managers if manager is not Manager.RELOADER
        ]
        if _RECLAIMING.intersection(server.managers):
            yield from (*stop, *_release_from_owners(server))
        else:  # To stop any other may be to delete the Secret's owner.
            yield from (*_release_from_owners(server), *stop)
    for webhook in group.webhooks:
        yield from _check_chart(webhook)


def _stop_injector(webhook: Webhook) -> Iterator[Note]:
    if marks := [f"{name}-" for name in INJECTORS if name in webhook.annotations]:
        yield Note(
            "Stop the injector, which would put its own CA back. Take the annotation out of your manifests "
            "too.",
            (("kubectl", "annotate", str(webhook.reference), *marks),),
        )


def _stop_writer(name: str, webhooks: list[Webhook]) -> Note:
    where = listed(each.reference for each in webhooks)
    if _is_in_manifests(webhooks[0]):
        return Note(
            f"The caBundle of {where} is in the manifests that {name!r} applies. Hold back their next apply, "
            "which would reset it. Have a GitOps tool ignore the field: docs/migration.md#argo-cd-and-flux."
        )
    return Note(
        f"The caBundle of {where} was last written by {name!r}. If that still runs, stop it from doing so, "
        f"or it will fight the issuer. If it cannot be stopped, see {_SELF_INJECTING}."
    )


def _check_chart(webhook: Webhook) -> Iterator[Note]:
    """An injector takes the field over from Helm, so `managedFields` hides what the chart renders."""
    if (found := helm_release(webhook.annotations)) and not _is_in_manifests(webhook):
        release, namespace = found
        yield Note(
            "Check that the chart renders no caBundle, not even an empty one. If it does, its next upgrade "
            "resets the field, or fails on the conflict under Helm 4.",
            (("helm", "get", "manifest", release, "-n", namespace),),
        )


def _is_in_manifests(webhook: Webhook) -> bool:
    return bool(webhook.writer and webhook.writer.applies_manifests)


def _keep_from_helm(server: Server) -> Note:
    return Note(
        "Mark the Secret, since Helm deletes one that its chart no longer renders.",
        (_on_secret(server, "annotate", "--overwrite", "helm.sh/resource-policy=keep"),),
    )


def _release_from_owners(server: Server) -> Iterator[Note]:
    secret = server.secret
    if secret.owners:
        # A merge patch, which also passes if an earlier step has done this.
        orphan = '--patch={"metadata":{"ownerReferences":null}}'
        owners = listed(map(repr, secret.owners))
        yield Note(
            f"Release Secret {secret.name}, which would be deleted with {owners}.",
            (_on_secret(server, "patch", "--type=merge", orphan),),
        )


def _stop_issuing(server: Server, manager: Manager | None) -> Note:
    name = server.secret.name
    match manager:
        case Manager.CERTGEN:
            return Note(
                "Turn off the chart's kube-webhook-certgen Jobs: at the next upgrade, the patch Job would "
                "replace the caBundle. docs/charts.md has the values for some charts."
            )
        case Manager.CERT_MANAGER:
            text = f"Delete the Certificate for {name}, and take it out of your manifests. Leave the Secret."
            certificate = server.secret.annotations.get(CERTIFICATE_NAME, "")
            delete = "delete", f"certificates.cert-manager.io/{certificate}", "--cascade=orphan"
            return Note(text, (_kubectl(server, *delete),) if is_object_name(certificate) else ())
        case Manager.OPENSHIFT:
            return _stop_service_ca(server)
        case Manager.HELM:
            return Note(
                f"The chart renders the pair in {name}. Hold back its next upgrade, which would put that "
                "back."
            )
        case Manager.ITSELF:
            return Note(
                f"The program seems to rotate {name} itself, and would replace the issuer's leaf and CA. "
                "Turn its rotator off (Gatekeeper's flag is --disable-cert-rotation), and wait until every "
                f"pod has that setting. If it cannot be turned off, see {_SELF_INJECTING}."
            )
    return Note(f"Nothing shows what writes {name}. If a Job, an operator or a manifest does, stop that.")


def _stop_service_ca(server: Server) -> Note:
    """The Service that asked for the Secret need not be one that is called."""
    marks = server.secret.annotations
    named = [marks.get(f"{prefix}/originating-service-name", "") for prefix in _OPENSHIFT_PREFIXES]
    called = [webhook.entry.service.name for webhook in server.webhooks if webhook.entry.service]
    removals = [f"{prefix}/serving-cert-secret-name-" for prefix in _OPENSHIFT_PREFIXES]
    service = next(filter(is_object_name, named + called), None)
    return Note(
        f"Stop OpenShift's service CA from writing {server.secret.name}. Take the annotation out of your "
        "manifests too.",
        (_kubectl(server, "annotate", f"service/{service}", *removals),) if service else (),
    )


def _on_secret(server: Server, verb: str, *words: str) -> Command:
    return _kubectl(server, verb, f"secret/{server.secret.mount.secret}", *words)


def _kubectl(server: Server, *words: str) -> Command:
    return "kubectl", "-n", server.namespace, *words
