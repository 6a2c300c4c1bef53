"""Tell who manages a certificate. The leaf's last writer outranks labels, which outlive managers."""

from collections.abc import Iterable, Mapping

from reloader.kube.resources import is_namespace, is_object_name
from reloader.survey.managers.row import Installation, Manager
from reloader.survey.managers.table import (
    ARGO_CD,
    FLUX,
    GENERAL,
    HELM,
    KNATIVE,
    KYVERNO,
    NO_CERTIFICATE,
    PROGRAMS,
    RELOADER,
)
from reloader.survey.secrets import Secret
from reloader.survey.webhooks import Webhook, Writer

HELM_RELEASE, HELM_NAMESPACE = "meta.helm.sh/release-name", "meta.helm.sh/release-namespace"
_BY_WRITER = {writer: manager for manager in (*GENERAL, KYVERNO) for writer in manager.writers}
#: These write whatever a manifest has, so their write of a caBundle says nothing about the leaf.
_DEPLOYERS = HELM, ARGO_CD, FLUX


def manager_of(seen: Installation) -> Manager | None:
    secret = seen.secret
    if secret and secret.has_our_leaf:
        return RELOADER
    found, program = (
        earlier_manager(seen) if secret and secret.leaf else _by_object(seen),
        program_of([seen.webhook]),
    )
    if program and found and found.name == program.name:
        found = program
    if program and program.renews and not found:
        # A program whose rotator is off may get its pair from anywhere, unless our issuer has left it.
        is_left = secret and manager_named(secret.writer) is RELOADER
        return program if is_left or not program.is_off(seen) else None
    return None if found and not secret and found.is_off(seen) else found


def earlier_manager(seen: Installation) -> Manager | None:
    """Return the manager other than our issuer that the Secret and the object point to."""
    secret = seen.secret
    candidates = [manager_named(secret.writer), _by_secret(secret)] if secret else []
    # Our issuer also writes a leaf that it hands back, and a caBundle before it takes a leaf over.
    for manager in (*candidates, _by_object(seen)):
        if manager and manager is not RELOADER:
            return manager
    # Last, since charts also make empty Secrets for others to fill.
    is_helms = secret and HELM_RELEASE in secret.annotations and manager_named(seen.webhook.writer) is HELM
    return HELM if is_helms else None


def program_of(webhooks: Iterable[Webhook]) -> Manager | None:
    return next((program for webhook in webhooks for program in PROGRAMS if program.runs(webhook)), None)


def manager_named(writer: Writer | None) -> Manager | None:
    return _BY_WRITER.get(writer.name) if writer else None


def injector_annotations(webhook: Webhook) -> dict[str, Manager]:
    """Return the object's annotations that ask a manager to fill its caBundles."""
    asked = {name for name, value in webhook.annotations.items() if not value.endswith(f"/{NO_CERTIFICATE}")}
    return {name: manager for manager in GENERAL for name in manager.injectors if name in asked}


def helm_release(annotations: Mapping[str, str]) -> tuple[str, str] | None:
    """Return the name and the namespace of the release that an object belongs to."""
    release, namespace = annotations.get(HELM_RELEASE, ""), annotations.get(HELM_NAMESPACE, "")
    return (release, namespace) if is_object_name(release) and is_namespace(namespace) else None


def _by_secret(secret: Secret) -> Manager | None:
    return next((manager for manager in GENERAL if manager.matches_secret(secret)), None)


def _by_object(seen: Installation) -> Manager | None:
    webhook, writer = seen.webhook, manager_named(seen.webhook.writer)
    labelled = [manager for manager in (*GENERAL, KYVERNO) if manager.object_label in webhook.labels]
    is_knative = any(mount.by_variable for pod in seen.pods for mount in pod.mounts)
    found = [
        None if writer in _DEPLOYERS else writer,
        *injector_annotations(webhook).values(),
        *labelled,
        KNATIVE if is_knative and not (seen.secret and seen.secret.leaf) else None,
    ]
    return next(filter(None, found), None)
