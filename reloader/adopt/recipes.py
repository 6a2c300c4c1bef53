"""The programs that have a recipe in examples/charts, and what each recipe does otherwise than usual. Pure.

The recipes are not in the package, so a test holds this table to them.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from reloader.survey.webhooks import Webhook

_INJECTS = "it writes its own caBundle, so its definition has no `inject`"
_NO_SECRET = "it gets a Secret only with the recipe's values"


@dataclass(frozen=True)
class Recipe:
    #: Of its folder.
    name: str
    #: Shell patterns for the names of its webhooks, which stay the same whatever the release is called.
    webhooks: tuple[str, ...]
    settle: str | None = None
    #: None leaves it to the form of the Secret.
    keep_previous_ca: bool | None = None
    #: Whether the chart stops rendering the Secrets, so that Helm would delete them.
    drops_secrets: bool = False
    #: Whether the issuer must have written its leaves before the chart is upgraded.
    is_issuer_first: bool = False
    #: Why its definition cannot be read off the running program.
    why_not_derived: str | None = None

    @property
    def folder(self) -> str:
        return f"examples/charts/{self.name}"

    @property
    def starts_without_secret(self) -> bool:
        return self.why_not_derived == _NO_SECRET

    def fits_chart_of(self, webhook: Webhook) -> bool:
        """Unless its labels name another chart of the same program, whose values differ."""
        chart = webhook.labels.get("helm.sh/chart") or webhook.labels.get("chart") or self.name
        return re.fullmatch(rf"{self.name}(-v?\d.*)?", chart) is not None


RECIPES = (
    Recipe(
        "cloudnative-pg",
        ("*.cnpg.io",),
        why_not_derived="it reads other keys of its Secret once its own rotator is off",
    ),
    Recipe("eck-operator", ("*.k8s.elastic.co",), drops_secrets=True),
    Recipe("external-secrets", ("*.external-secrets.io",), keep_previous_ca=False),
    Recipe("gatekeeper", ("*.gatekeeper.sh",)),
    Recipe("ingress-nginx", ("validate.nginx.ingress.kubernetes.io",)),
    Recipe("keda", ("vscaledobject.kb.io",), settle="5m"),
    Recipe("knative-operator", ("*.operator.knative.dev",), why_not_derived=_INJECTS),
    Recipe(
        "kube-prometheus-stack",
        ("prometheusrule*.monitoring.coreos.com",),
        settle="5m",
        keep_previous_ca=True,
    ),
    Recipe("kyverno", ("*.kyverno.svc*",), why_not_derived=_INJECTS),
    Recipe("linkerd-control-plane", ("linkerd-*.linkerd.io",), drops_secrets=True, is_issuer_first=True),
    Recipe("metrics-server", ("v1beta1.metrics.k8s.io",), why_not_derived=_NO_SECRET),
    Recipe("vault", ("vault.hashicorp.com",), why_not_derived=_NO_SECRET),
    Recipe("vertical-pod-autoscaler", ("vpa.k8s.io",), why_not_derived=_INJECTS),
)


def recipe_for(webhooks: Iterable[Webhook]) -> Recipe | None:
    """A CRD or an APIService goes by the object's name."""
    names = [webhook.entry.name or webhook.reference.name for webhook in webhooks]
    for recipe in RECIPES:
        if any(fnmatchcase(name, pattern) for name in names for pattern in recipe.webhooks):
            return recipe
    return None
