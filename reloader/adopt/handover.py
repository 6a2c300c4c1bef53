"""The steps that stop whatever wrote the Secrets and the caBundles so far. Pure."""

from collections.abc import Iterator

from reloader.adopt.groups import Group, Server
from reloader.adopt.notes import Command, Note, listed
from reloader.audit.managers import (
    CERTIFICATE_NAME,
    HELM_NAMESPACE,
    HELM_RELEASE,
    INJECTORS,
    Manager,
    manager_of,
    manager_writing,
)
from reloader.audit.webhooks import Webhook
from reloader.kube.resources import is_namespace, is_object_name

_SELF_INJECTING = "docs/charts.md#programs-that-inject-for-themselves"


def handover(group: Group) -> Iterator[Note]:
    """What to do before the issuer starts."""
    writers: dict[str, list[Webhook]] = {}
    for webhook in group.webhooks:
        yield from _stop_injector(webhook)
        if webhook.writer and manager_writing(webhook) in (None, Manager.KYVERNO, Manager.OLM):
            writers.setdefault(webhook.writer.name, []).append(webhook)
    yield from (_stop_writer(name, webhooks) for name, webhooks in writers.items())
    for server in group.servers:
        yield from _keep_secret(server)
        for manager in dict.fromkeys(manager_of(each, server.secret) for each in server.webhooks):
            yield _stop_issuing(server, manager)
    for webhook in group.webhooks:
        yield from _check_chart(webhook)


def follow_up(group: Group) -> Iterator[Note]:
    """These come last: a field that is no longer rendered is removed, and the old CA with it."""
    if rendered := listed(each.reference for each in group.webhooks if _is_in_manifests(each)):
        yield Note(
            f"Take the caBundle out of the manifests of {rendered}. A client-side apply, as Helm 3's, then "
            "removes the field once, and calls fail for the moment until the issuer has put it back."
        )
    for server in group.servers:
        if any(manager_of(each, server.secret) is Manager.HELM for each in server.webhooks):
            yield Note(
                f"Set the chart's values to use {server.secret.name} as an existing Secret. docs/charts.md "
                "has them for some charts."
            )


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
    release, namespace = (webhook.annotations.get(each, "") for each in (HELM_RELEASE, HELM_NAMESPACE))
    if is_object_name(release) and is_namespace(namespace) and not _is_in_manifests(webhook):
        yield Note(
            "Check that the chart renders no caBundle, not even an empty one. If it does, its next upgrade "
            "resets the field, or fails on the conflict under Helm 4.",
            (("helm", "get", "manifest", release, "-n", namespace),),
        )


def _is_in_manifests(webhook: Webhook) -> bool:
    return bool(webhook.writer and webhook.writer.applies_manifests)


def _keep_secret(server: Server) -> Iterator[Note]:
    secret = server.secret
    if HELM_RELEASE in secret.annotations:
        yield Note(
            "Helm deletes a Secret that its chart no longer renders, unless it is marked.",
            (_on_secret(server, "annotate", "--overwrite", "helm.sh/resource-policy=keep"),),
        )
    if secret.owners:
        orphan = '--patch=[{"op":"remove","path":"/metadata/ownerReferences"}]'
        yield Note(
            f"Secret {secret.name} would be deleted with {', '.join(map(repr, secret.owners))}. Release it.",
            (_on_secret(server, "patch", "--type=json", orphan),),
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
            return Note(
                f"Stop OpenShift's service CA from writing {name}: remove the annotation "
                "service.beta.openshift.io/serving-cert-secret-name from its Service, and from your "
                "manifests."
            )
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


def _on_secret(server: Server, verb: str, *words: str) -> Command:
    return _kubectl(server, verb, f"secret/{server.secret.mount.secret}", *words)


def _kubectl(server: Server, *words: str) -> Command:
    return "kubectl", "-n", server.namespace, *words
