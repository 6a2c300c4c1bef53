"""Charts that stand in for other projects', one for each way of making a certificate.

Each has the real chart's name, its webhook's name, and the values that the recipe sets.
"""

import json
from datetime import UTC, datetime, timedelta

from tests.audit.shell import paste
from tests.harness import certs
from tests.harness.cluster import rule
from tests.root.pods.recipe_run import PROGRAM
from tests.root.pods.stand_in import StandIn, deployment

STANDARD = ["tls.crt", "tls.key", "ca.crt"]
_SELF_SIGNED = '{{ $pair := genSelfSignedCert "web" nil (list .Values.host) 365 }}'


class TheirChart(StandIn):
    """The release `theirs`. The user has set `mine`, which every later upgrade must keep."""

    def __init__(self, pods, name, helm):
        super().__init__(pods)
        self.name, self.chart, self._helm = name, self.folder / name, helm
        self.lease = f"/apis/coordination.k8s.io/v1/namespaces/{self.namespace.name}/leases/injector"
        self.secret = f"{self.namespace.path}/secrets/tls"
        self.account = self.namespace.account(
            [rule("", "secrets", "get create update"), rule("coordination.k8s.io", "leases", "get update")],
            [rule("admissionregistration.k8s.io", "validatingwebhookconfigurations", "get update")],
        )

    def helm(self, words):
        command = f"helm {words} -n {self.namespace.name} --kubeconfig={self.site.kubeconfig}"
        return paste([command], self.folder, helm=self._helm)

    def install_with(self, defaults, *templates):
        (self.chart / "templates").mkdir(parents=True)
        (self.chart / "Chart.yaml").write_text(
            json.dumps({"apiVersion": "v2", "name": self.name, "version": "1.0.0"})
        )
        (self.chart / "values.yaml").write_text(json.dumps(defaults | {"host": self.host}))
        (self.chart / "templates/all.yaml").write_text("\n---\n".join(templates))
        self.helm(f"install theirs {self.chart} --set mine=kept --wait")
        self.until()
        return self

    def webhook(self, suffix):
        """With no caBundle."""
        kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
        configuration = self.configuration(b"") | kind
        (webhook,) = configuration["webhooks"]
        webhook |= {
            "name": suffix,
            "timeoutSeconds": 30,
            "objectSelector": {"matchLabels": {"admit": "true"}},
        }
        del webhook["clientConfig"]["caBundle"]
        return configuration

    def server(self, keys, *flags, **settings):
        settings = {"reads": "mount", "keys": keys, "host": self.host, "lease": self.lease} | settings
        manifest = deployment(source=PROGRAM)
        pod = manifest["spec"]["template"]["spec"]
        pod["containers"][0]["args"] = [
            json.dumps(settings | {"secret": self.secret, "configuration": self.path}),
            *flags,
        ]
        pod["containers"][0]["readinessProbe"] |= {"timeoutSeconds": 30}
        pod |= {"serviceAccountName": self.account, "terminationGracePeriodSeconds": 3}
        return manifest

    def admit(self, name="allowed"):
        metadata = {"name": name, "labels": {"admit": "true"}}
        return self.site.attempt(
            "POST", f"{self.namespace.path}/configmaps?dryRun=All", {"metadata": metadata}
        )

    def first_pair(self, keys):
        end = datetime.now(UTC) + timedelta(days=3650)
        ca = certs.new_ca("their CA", end=end)
        leaf = ca.issue(self.host, end=end)
        self.namespace.put_secret(
            "tls", dict(zip(keys, (leaf.pem, leaf.key_pem, ca.pem, ca.key_pem), strict=False))
        )


def with_a_rotator(pods, helm):
    web = TheirChart(pods, "gatekeeper", helm)
    web.first_pair([*STANDARD, "ca.key"])
    server = web.server(
        STANDARD, "--disable-cert-rotation={{ .Values.controllerManager.disableCertRotation }}"
    )
    defaults = {"controllerManager": {"disableCertRotation": False}}
    return web.install_with(
        defaults, json.dumps(web.webhook(f"{web.namespace.name}.gatekeeper.sh")), json.dumps(server)
    )


def with_certgen(pods, helm):
    web, keys = TheirChart(pods, "ingress-nginx", helm), ["cert", "key", "ca"]

    def job(name, when):
        template = web.server(keys, job=name)["spec"]["template"]["spec"] | {
            "restartPolicy": "Never",
            "volumes": [],
        }
        template["containers"][0] |= {"volumeMounts": [], "readinessProbe": None}
        metadata = {"name": name, "annotations": {"helm.sh/hook": f"{when}-install,{when}-upgrade"}}
        manifest = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": metadata,
            "spec": {"template": {"spec": template}},
        }
        return (
            "{{ if .Values.controller.admissionWebhooks.patch.enabled }}\n"
            + json.dumps(manifest)
            + "\n{{ end }}"
        )

    return web.install_with(
        {"controller": {"admissionWebhooks": {"patch": {"enabled": True}}}},
        json.dumps(web.webhook("validate.nginx.ingress.kubernetes.io")),
        json.dumps(web.server(keys)),
        job("create", "pre"),
        job("patch", "post"),
    )


def with_templates(pods, helm):
    """Each upgrade makes a new pair, and restarts the server."""
    web, own = (
        TheirChart(pods, "linkerd-control-plane", helm),
        "{{ if not .Values.proxyInjector.externalSecret }}",
    )
    data = {"tls.crt": "{{ b64enc $pair.Cert }}", "tls.key": "{{ b64enc $pair.Key }}"}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}, "data": data}
    webhook = json.dumps(web.webhook(f"linkerd-{web.namespace.name}.linkerd.io")).replace(
        '"clientConfig": {', '"clientConfig": { ' + own + '"caBundle": "{{ b64enc $pair.Cert }}", {{ end }}'
    )
    server = web.server(["tls.crt", "tls.key", "tls.crt"], own + "{{ sha256sum $pair.Cert }}{{ end }}")
    return web.install_with(
        {"proxyInjector": {"externalSecret": False}},
        f"{_SELF_SIGNED}{own}\n{json.dumps(secret)}\n{{{{ end }}}}",
        webhook,
        json.dumps(server),
    )


def with_knative(pods, helm):
    web, keys = TheirChart(pods, "tekton", helm), ["server-cert.pem", "server-key.pem", "ca-cert.pem"]
    web.first_pair(keys)
    spec = {"holderIdentity": "nobody", "renewTime": "2020-01-01T00:00:00.000000Z"}
    web.cluster.post(web.lease.rpartition("/")[0], {"metadata": {"name": "injector"}, "spec": spec})
    server = web.server(keys, reads="api")
    pod = server["spec"]["template"]["spec"]
    pod["containers"][0] |= {"volumeMounts": [], "env": [{"name": "WEBHOOK_SECRET_NAME", "value": "tls"}]}
    pod["volumes"] = []
    return web.install_with(
        {}, json.dumps(web.webhook(f"{web.namespace.name}.tekton.dev")), json.dumps(server)
    )
