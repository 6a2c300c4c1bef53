"""The table of managers. The audit, `adopt` and the recipes know a manager by its row alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

from reloader.kube.resources import is_object_name
from reloader.pki.pair import PartNames
from reloader.survey.managers.row import Installation, Manager, Recipe, Reissue
from reloader.survey.secrets import Secret
from reloader.survey.webhooks import Webhook

CERTIFICATE_NAME, INJECT_CA_FROM = "cert-manager.io/certificate-name", "cert-manager.io/inject-ca-from"
#: Two recipes name a Certificate that does not exist, to keep the caBundle out of their chart.
NO_CERTIFICATE = "none"
CERTGEN_NAMES = PartNames("cert", "key", "ca")
NO_SECRET = "it gets a Secret only with the recipe's values"
_OPENSHIFT_PREFIXES = "service.beta.openshift.io", "service.alpha.openshift.io"
_TURNED_OFF = "webhook-cert-reloader/rotator-off"


def _delete_certificate(secret: Secret, _: Sequence[Webhook]) -> Iterator[tuple[str, ...]]:
    if is_object_name(name := secret.annotations.get(CERTIFICATE_NAME, "")):
        yield "delete", f"certificates.cert-manager.io/{name}", "--cascade=orphan", "--ignore-not-found"


def _unmark_service(secret: Secret, callers: Sequence[Webhook]) -> Iterator[tuple[str, ...]]:
    """The Service that asked for the Secret need not be one that is called."""
    named = [secret.annotations.get(f"{one}/originating-service-name", "") for one in _OPENSHIFT_PREFIXES]
    called = [webhook.entry.service.name for webhook in callers if webhook.entry.service]
    if service := next(filter(is_object_name, named + called), None):
        removals = (f"{prefix}/serving-cert-secret-name-" for prefix in _OPENSHIFT_PREFIXES)
        yield "annotate", f"service/{service}", *removals


def _all_rotators_have(flag: str, seen: Installation) -> bool:
    """Any pod that mounts the Secret may rotate it, as Gatekeeper's audit does."""
    name = seen.secret.mount.secret if seen.secret else None
    mounting = [pod for pod in seen.neighbours if any(mount.secret == name for mount in pod.mounts)]
    return bool(seen.pods) and all(pod.has_flag(flag) for pod in (*seen.pods, *mounting))


def _cnpg_is_off(seen: Installation) -> bool:
    return any(pod.labels.get(_TURNED_OFF) or pod.has_variable("WEBHOOK_CERT_DIR") for pod in seen.pods)


# These managers serve any program.

RELOADER = Manager(
    name="reloader",
    writers=("webhook-cert-reloader",),
    reissue=Reissue.RUN_ISSUER,
    renew="see whether the issuer runs, and what `reloader status` says. `reloader issue --once --config "
    "FILE` renews from outside; if the issuer was uninstalled, install it again",
    rename="name that Service under the target's `service` in the issuer's config",
    inject="list the object under `inject` in the issuer's config, and see `reloader status`",
    stop="",
    resume="",
)
CERT_MANAGER = Manager(
    name="cert-manager",
    writers=("cert-manager-cainjector", "cainjector", "cert-manager-certificates-issuing"),
    matches_secret=lambda secret: CERTIFICATE_NAME in secret.annotations,
    injectors=(INJECT_CA_FROM, f"{INJECT_CA_FROM}-secret", "cert-manager.io/inject-apiserver-ca"),
    renew="have cert-manager issue {secret} again, with `cmctl renew`; if that fails, `kubectl describe "
    "certificate` says why",
    rename="issue it with that name in the Certificate's `dnsNames`",
    inject=f"check that cert-manager's cainjector runs, and that `{INJECT_CA_FROM}` names the right "
    "Certificate",
    stop="Delete the Certificate for {secret}, and take it out of your manifests. Leave the Secret.",
    stop_commands=_delete_certificate,
    resume="Create the Certificate for {secret} again, and wait until it is Ready. Then put the "
    "inject-ca-from annotations back.",
)
OPENSHIFT = Manager(
    name="openshift",
    writers=("service-ca-operator",),
    matches_secret=lambda secret: any(
        name.endswith(".openshift.io/originating-service-name") for name in secret.annotations
    ),
    injectors=tuple(f"{prefix}/inject-cabundle" for prefix in _OPENSHIFT_PREFIXES),
    renew="delete {secret}, and OpenShift's service CA issues it again",
    inject="check that OpenShift's service CA runs, and that the annotation "
    "`service.beta.openshift.io/inject-cabundle` is true",
    stop="Stop OpenShift's service CA from writing {secret}. Take the annotation out of your manifests too.",
    stop_commands=_unmark_service,
    resume="Put the Service's annotation serving-cert-secret-name back, and then the inject-cabundle ones.",
)
OLM = Manager(
    name="olm",
    writers=("olm",),
    matches_secret=lambda secret: "olmCAKey" in secret.keys,
    object_label="olm.owner",
    late=timedelta(hours=12),  # It renews a day before the end.
    renew="delete {secret}, and OLM issues it again",
    inject="see the log of olm-operator, which writes the caBundle",
    stop="OLM writes {secret} and the caBundles, and has no switch for that. Install the operator without "
    "OLM, or leave its certificate to OLM.",
    resume="Install the operator through OLM again.",
)
GARDENER = Manager(
    name="gardener",
    matches_secret=lambda secret: (
        secret.labels.get("managed-by") == "secrets-manager" and "checksum-of-config" in secret.labels
    ),
    renew="see the log of the Gardener extension that leads, which renews it",
    inject="see the log of the Gardener extension that leads, which writes the caBundle",
    stop="",
    resume="",
)
CERTGEN = Manager(
    name="certgen",
    writers=("kube-webhook-certgen",),
    matches_secret=lambda secret: set(secret.keys) == {"ca", "cert", "key"},
    renews=False,
    reissue=Reissue.NEW_PAIR,
    renew="certgen never renews, and keeps the pair that it finds in {secret}",
    inject="upgrade or sync the Helm release, so that its certgen Job patches the caBundle again",
    stop="Turn off the chart's kube-webhook-certgen Jobs: at the next upgrade, the patch Job would replace "
    "the caBundle. docs/takeover.md#recipes-for-charts has the values for some charts.",
    resume="Turn the chart's kube-webhook-certgen Jobs on again.",
    keeps_foreign_pair=True,
)
HELM = Manager(
    name="helm",
    writers=("helm",),
    renews=False,
    reissue=Reissue.NEW_PAIR,
    renew="Helm never renews {secret} by itself. Under Helm 4, the upgrade after this fix may need "
    "--force-conflicts",
    inject="run `helm upgrade`, which writes both the Secret and the caBundle, and restart the pods",
    stop="The chart renders the pair in {secret}. Hold back its next upgrade, which would put that back. "
    "After the takeover, set its values to use {secret} as an existing Secret.",
    resume="Have the chart render {secret} again. Helm 4 needs --force-conflicts for that.",
)
ARGO_CD = Manager(
    name="argocd",
    writers=("argocd-controller", "argocd-application-controller"),
    renews=False,
    renew="Argo CD applies {secret}, and would undo a change. Renew the pair and the caBundle in what it "
    "syncs",
    inject="correct the caBundle in what Argo CD syncs",
    stop="Argo CD writes {secret}. Have it ignore the Secret's data, as in examples/gitops.",
    resume="Have Argo CD sync {secret} and the caBundles again.",
)
FLUX = Manager(
    name="flux",
    writers=("kustomize-controller", "helm-controller"),
    renews=False,
    renew="Flux applies {secret}, and would undo a change. Renew the pair and the caBundle in what it syncs",
    inject="correct the caBundle in what Flux syncs",
    stop="Flux writes {secret}. Have it leave the Secret alone, as in examples/gitops.",
    resume="Have Flux apply {secret} and the caBundles again.",
)
ITSELF = Manager(
    name="itself",
    matches_secret=lambda secret: secret.has_issuing_ca_key,
    is_off=lambda seen: _all_rotators_have("--disable-cert-rotation", seen),
    reissue=Reissue.RESTART,
    renew="the webhook makes or fetches its own pair, so see its log, and restart it",
    inject="the webhook writes its own caBundle, so see its log, and restart it",
    stop="The program seems to rotate {secret} itself, and would replace the issuer's leaf and CA. Turn its "
    "rotator off, and wait until every pod has that setting. If it cannot be turned off, see "
    "docs/takeover.md#recipes-for-charts.",
    resume="Turn the program's own rotator on again.",
)
KNATIVE = replace(
    ITSELF,
    matches_secret=lambda secret: "server-cert.pem" in secret.keys,
    is_off=lambda seen: False,
    needs_empty_secret=True,
    stop="",  # It leaves a leaf alone while that has more than a day left.
    resume="",
    injects_itself=True,
)
KYVERNO = replace(
    ITSELF,
    name="kyverno",
    writers=("kyverno",),
    object_label="webhook.kyverno.io/managed-by",
    webhooks=("*.kyverno.svc*",),
    late=timedelta(days=14),  # It renews 15 days before the end, and looks twice a day.
    is_off=lambda seen: _all_rotators_have("--disableCertManagerController", seen),
    injects_itself=True,
    keeps_foreign_pair=True,
    recipe=Recipe(
        name="kyverno",
        signer="kyverno-admission-signer",
        values={
            "admissionController.container.extraArgs.disableCertManagerController": (True, False),
            "cleanupController.extraArgs.disableCertManagerController": (True, False),
        },
        settle="5m",
        why_not_derived="it takes its caBundle from a second Secret",
    ),
)

#: If one Secret matches several managers, the first counts.
GENERAL = RELOADER, GARDENER, KNATIVE, ITSELF, CERT_MANAGER, OPENSHIFT, OLM, CERTGEN, HELM, ARGO_CD, FLUX

# These programs have a recipe.

_APART = replace(
    ITSELF,
    reissue=Reissue.IN_WORDS,
    renew="another pod of the program renews {secret}, so see that pod's log, and restart it",
    inject="another pod of the program writes the caBundle, so see that pod's log, and restart it",
)
_WITHOUT_SECRET = replace(ITSELF, is_off=lambda seen: seen.secret is not None)
_LINKERD_WEBHOOKS = "proxyInjector", "profileValidator", "policyValidator"

PROGRAMS = (
    replace(
        ITSELF,
        webhooks=("*.cnpg.io",),
        late=timedelta(days=6),  # It renews 7 days before the end.
        is_off=_cnpg_is_off,
        resume="Take WEBHOOK_CERT_DIR out of the operator's settings. Delete {secret} first if that has no "
        "tls.key, or the operator will not start.",
        recipe=Recipe(
            name="cloudnative-pg",
            signer="cnpg-webhook-ca",
            values={
                "config.data.WEBHOOK_CERT_DIR": ("/run/secrets/cnpg.io/webhook", ""),
                f"podLabels.{_TURNED_OFF}": ("true", ""),
            },
        ),
    ),
    replace(
        ITSELF,
        webhooks=("*.k8s.elastic.co",),
        late=timedelta(hours=12),  # It renews a day before the end.
        is_off=lambda seen: INJECT_CA_FROM in seen.webhook.annotations,
        recipe=Recipe(
            name="eck-operator",
            signer="elastic-operator-webhook-ca",
            values={"webhook.manageCerts": (False, True), "webhook.certManagerCert": (NO_CERTIFICATE, "")},
            renders_certificates=True,
        ),
    ),
    replace(
        _APART,
        webhooks=("*.external-secrets.io",),
        is_off=lambda seen: (
            bool(seen.neighbours) and not any("certcontroller" in pod.words for pod in seen.neighbours)
        ),
        recipe=Recipe(
            name="external-secrets",
            signer="external-secrets-webhook-ca",
            values={"certController.create": (False, True), "webhook.lookaheadInterval": ("24h", "")},
            keep_previous_ca=False,
        ),
    ),
    replace(
        ITSELF,
        webhooks=("*.gatekeeper.sh",),
        needs_empty_secret=True,
        recipe=Recipe(
            name="gatekeeper",
            signer="gatekeeper-webhook-ca",
            values={
                "controllerManager.disableCertRotation": (True, False),
                "audit.disableCertRotation": (True, False),
            },
            keep_previous_ca=True,
            is_client=True,
        ),
    ),
    replace(
        CERTGEN,
        webhooks=("validate.nginx.ingress.kubernetes.io",),
        recipe=Recipe(
            name="ingress-nginx",
            signer="ingress-nginx-webhook-ca",
            values={"controller.admissionWebhooks.patch.enabled": (False, True)},
        ),
    ),
    replace(
        _APART,
        webhooks=("vscaledobject.kb.io",),
        is_off=lambda seen: (
            bool(seen.neighbours)
            and not any(pod.has_flag("--enable-cert-rotation") for pod in seen.neighbours)
        ),
        recipe=Recipe(
            name="keda",
            signer="keda-ca",
            values={"certificates.autoGenerated": (False, True)},
            settle="5m",
            keep_previous_ca=True,
            is_client=True,
        ),
    ),
    replace(
        KNATIVE,
        webhooks=("*.operator.knative.dev",),
        recipe=Recipe(
            name="knative-operator",
            signer="operator-webhook-ca",
            values={},
            settle="5m",
            keep_previous_ca=True,
        ),
    ),
    replace(
        CERTGEN,
        webhooks=("prometheusrule*.monitoring.coreos.com",),
        recipe=Recipe(
            name="kube-prometheus-stack",
            signer="kube-prometheus-stack-webhook-ca",
            values={"prometheusOperator.admissionWebhooks.patch.enabled": (False, True)},
            settle="5m",
            keep_previous_ca=True,
            policy_value="prometheusOperator.admissionWebhooks.failurePolicy",
        ),
    ),
    KYVERNO,
    replace(
        HELM,
        webhooks=("linkerd-*.linkerd.io",),
        recipe=Recipe(
            name="linkerd-control-plane",
            signer="linkerd-webhook-ca",
            values={f"{one}.externalSecret": (True, False) for one in _LINKERD_WEBHOOKS}
            | {f"{one}.injectCaFrom": (f"linkerd/{NO_CERTIFICATE}", "") for one in _LINKERD_WEBHOOKS},
            renders_certificates=True,
            is_issuer_first=True,
        ),
    ),
    replace(
        _WITHOUT_SECRET,
        webhooks=("v1beta1.metrics.k8s.io",),
        recipe=Recipe(
            name="metrics-server",
            signer="metrics-server-ca",
            values={
                "tls.type": ("existingSecret", "metrics-server"),
                "tls.existingSecret.name": ("metrics-server-tls", ""),
                "tls.existingSecret.lookup": (False, True),
                "apiService.insecureSkipTLSVerify": (False, True),
            },
            undo_by_hand="Remove the APIService's caBundle, beside which the API server refuses "
            "insecureSkipTLSVerify. Set the chart's tls.type and apiService.insecureSkipTLSVerify back.",
            why_not_derived=NO_SECRET,
        ),
    ),
    replace(
        _WITHOUT_SECRET,
        webhooks=("vault.hashicorp.com",),
        recipe=Recipe(
            name="vault",
            signer="vault-injector-ca",
            values={"injector.certs.secretName": ("vault-injector-tls", "")},
            renders_certificates=True,
            why_not_derived=NO_SECRET,
        ),
    ),
    replace(
        CERTGEN,
        webhooks=("vpa.k8s.io",),
        injects_itself=True,
        recipe=Recipe(
            name="vertical-pod-autoscaler",
            signer="vpa-webhook-ca",
            values={
                "admissionController.certGen.enabled": (False, True),
                "admissionController.registerWebhook": (True, False),
            },
            settle="5m",
            keep_previous_ca=True,
            renders_certificates=True,
            why_not_derived="it registers its own webhook once its Jobs are off",
        ),
    ),
)
