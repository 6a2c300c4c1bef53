"""How to get a certificate issued, its CA injected, or a server to load it, under each manager."""

from dataclasses import replace
from datetime import datetime
from functools import cached_property

from reloader.pki.pair import CA
from reloader.survey.facts import Facts
from reloader.survey.findings import Fix, Script
from reloader.survey.fixes import steps
from reloader.survey.managers import Manager, helm_release
from reloader.survey.shell import Raw
from reloader.trust.bundle import LONG_AGO

_INJECT = {
    Manager.CERT_MANAGER: "check that cert-manager's cainjector runs, and that the annotation "
    "`cert-manager.io/inject-ca-from` names the right Certificate",
    Manager.OPENSHIFT: "check that OpenShift's service CA runs, and that the annotation "
    "`service.beta.openshift.io/inject-cabundle` is true",
    Manager.OLM: "see the log of olm-operator, which writes the caBundle",
    Manager.GARDENER: "see the log of the Gardener extension that leads, which writes the caBundle",
    Manager.KYVERNO: "Kyverno writes its own caBundle, so see its log, and restart it",
    Manager.RELOADER: "list the object under `inject` in the issuer's config, and see the issuer's log",
    Manager.CERTGEN: "upgrade or sync the Helm release, so that its certgen Job patches the caBundle again",
    Manager.HELM: "run `helm upgrade`, which writes both the Secret and the caBundle, and restart the pods",
    Manager.ITSELF: "the webhook writes its own caBundle, so see its log, and restart it",
}
_IN_THE_PROGRAM = Manager.ITSELF, Manager.KYVERNO
_NEW_CA = Script(interrupts=True)
_BY_A_CHART = Manager.CERTGEN, Manager.HELM


class CertificateFixes:
    def __init__(self, facts: Facts, now: datetime) -> None:
        self._facts, self._now, self._shell = facts, now, facts.shell
        self._secret = f"Secret {facts.secret.name}" if facts.secret else "its Secret"

    def renew(self, *, with_ca: bool = False, is_urgent: bool = True) -> Fix:
        """Unless it is urgent, a manager that renews is left to get the new pair to the pods."""
        facts, secret = self._facts, self._secret
        restart = self.restart if is_urgent and not facts.has_sidecar else Script()
        match facts.manager:
            case Manager.CERT_MANAGER if not facts.has_no_secret:
                return self._by_cert_manager(restart)
            case Manager.OPENSHIFT | Manager.OLM:
                issuer = "OLM" if facts.manager is Manager.OLM else "OpenShift's service CA"
                script = steps.on_secrets(*self._delete) + restart if self._delete else Script()
                return Fix(f"delete {secret}, and {issuer} issues it again", script)
            case Manager.GARDENER:
                return Fix("see the log of the Gardener extension that leads, which renews it")
            case Manager.RELOADER:
                return self._by_our_issuer(restart)
            case Manager.CERTGEN | Manager.HELM:
                never = (
                    "certgen never renews"
                    if facts.manager is Manager.CERTGEN
                    else "Helm never renews by itself"
                )
                return self._by_upgrade(
                    f"{never}: delete {secret}, upgrade the release, and restart the pods"
                )
        if facts.manager in _IN_THE_PROGRAM or facts.has_no_secret:
            text = "the webhook makes or fetches its own pair, so see its log, and restart it"
            return Fix(text, steps.on_secrets() + self.restart)
        return self._by_hand(with_ca)

    @cached_property
    def rename(self) -> Fix:
        """For a leaf that lacks the called host."""
        match self._facts.manager:
            case Manager.CERTGEN | Manager.HELM:
                why = "the chart keeps a Secret that it finds, even after a rename"
                return self._by_upgrade(
                    f"{why}: delete {self._secret}, upgrade the release, and restart the pods"
                )
            case Manager.CERT_MANAGER:
                return Fix("issue it with that name in the Certificate's `dnsNames`")
            case Manager.RELOADER:
                return Fix("name that Service under the target's `service` in the issuer's config")
            case None if self._facts.secret:
                by_hand = self._by_hand(with_ca=False)
                return replace(by_hand, text=f"with that name, {by_hand.text}")
        return Fix("issue it with that name")

    @cached_property
    def inject(self) -> Fix:
        facts, writer = self._facts, self._facts.webhook.writer
        advice = _INJECT[facts.manager] if facts.manager else ""
        if facts.manager is not Manager.HELM and writer and writer.applies_manifests and advice:
            advice = f"take caBundle out of the manifest that {writer.name} applies; then {advice}"
        if self.copy_ca.repair and facts.secret and facts.secret.parts:
            copy = f"copy `{facts.secret.parts.ca}` of {self._secret} to the caBundle"
            return Fix(f"{copy}. To keep it there, {advice}" if advice else copy, self.copy_ca)
        if facts.manager is None:
            return Fix("add the PEM of the leaf's CA to the caBundle, base64-encoded once")
        if facts.manager in _IN_THE_PROGRAM:
            return Fix(advice, self.restart)
        return self._by_upgrade(advice, keep_secret=True) if facts.manager in _BY_A_CHART else Fix(advice)

    @cached_property
    def copy_ca(self) -> Script:
        """Empty unless the Secret's CAs would let every replica pass, since they replace the caBundle."""
        facts, secret = self._facts, self._facts.secret
        if not (secret and secret.chain and secret.cas):
            return Script()
        bundle = replace(facts.bundle, settled_at=dict.fromkeys(secret.cas, LONG_AGO))
        chains = *facts.served.values(), secret.chain
        return (
            Script()
            if any(bundle.rule_on(one, self._now).fault for one in chains)
            else self._bundle_from_secret
        )

    def reload(self, *, at_once: bool = False) -> Fix:
        secret = self._facts.secret
        if secret and secret.mount.by_sub_path:
            text = "restart the pod, and mount the Secret without `subPath`, which the kubelet never updates"
        else:
            when = "" if at_once else " if this lasts over two minutes"  # The kubelet's own lag.
            text = f"restart the pod{when}, and have its server reload the pair when it changes"
        return Fix(text, self.restart)

    @cached_property
    def restart(self) -> Script:
        """Of the pods that showed a leaf, since the Service may also select a stranger."""
        facts = self._facts
        serving = [pod for where, pod in facts.pod_at.items() if facts.answers[where].chain]
        return steps.restart(facts, serving or facts.backend.pods or ())

    @property
    def _bundle_from_secret(self) -> Script:
        secret = self._facts.secret
        assert secret and secret.parts
        read = self._kubectl_secret("get", "-o", steps.jsonpath(secret.parts.ca or CA))
        patch = steps.patch_client_config(self._facts, {"caBundle": steps.CA_VARIABLE})
        return Script(repair=(f"CA=$({read})",)) + patch

    @property
    def _delete(self) -> tuple[str, ...]:
        return (self._kubectl_secret("delete"),) if self._facts.secret else ()

    def _kubectl_secret(self, verb: str, *words: str) -> str:
        secret = self._facts.secret
        assert secret
        return self._shell.kubectl(verb, f"secret/{secret.mount.secret}", *words, namespace=secret.namespace)

    def _by_cert_manager(self, restart: Script) -> Fix:
        certificate, secret = self._facts.certificate, self._facts.secret
        if not (certificate and secret):
            return Fix(
                "see why cert-manager has not renewed its Certificate, and have it do so with `cmctl renew`"
            )
        if certificate.exists is False:
            return Fix(
                f"create the cert-manager Certificate {certificate.name} again, or see `reloader adopt`"
            )
        name, namespace = f"certificates.cert-manager.io/{certificate.name}", secret.namespace
        describe = self._shell.kubectl("describe", name, namespace=namespace)
        commands = (
            self._shell.command("cmctl", "renew", "-n", namespace, certificate.name),
            self._shell.kubectl("wait", name, "--for=condition=Ready", steps.PATIENCE, namespace=namespace),
        )
        text = f"have cert-manager issue it again; if that fails, `{describe}` says why"
        return Fix(text, steps.on_secrets(*commands) + restart)

    def _by_our_issuer(self, restart: Script) -> Fix:
        issuer = self._facts.issuer
        if issuer is None:
            return Fix(
                "see whether the issuer runs, and what it logs. `reloader issue --once --config FILE` renews "
                "from outside; if the issuer was uninstalled, install it again"
            )
        config = "get", f"configmap/{issuer.config_map}", "-o", steps.jsonpath(issuer.key)
        read = self._shell.kubectl(*config, namespace=issuer.namespace)
        issue = self._shell.command("reloader", "issue", "--once", "--config=/dev/stdin", *issuer.flags)
        logs = self._shell.kubectl("logs", f"deployment/{issuer.deployment}", namespace=issuer.namespace)
        text = (
            f"run the issuer once from here, with its own config; then see `{logs}` for why it did not renew"
        )
        return Fix(text, steps.on_secrets(f"{read} | {issue}") + restart)

    def _by_upgrade(self, text: str, *, keep_secret: bool = False) -> Fix:
        """A release does not record where its chart came from, so only the user can tell."""
        secret = self._facts.secret
        marks = {**(secret.annotations if secret else {}), **self._facts.webhook.annotations}
        found = helm_release(marks)
        if not (found and (secret or keep_secret)):
            return Fix(text)
        release, namespace = found
        upgrade = self._shell.command(
            "helm", "upgrade", release, Raw("$CHART"), "-n", namespace, "--reuse-values"
        )
        # One line, so that nothing is deleted unless Helm finds the chart.
        find = self._shell.command("helm", "show", "chart", Raw("${CHART:?}"))
        line = " && ".join([find, *(() if keep_secret else self._delete), upgrade])
        text += ". First set CHART to the release's chart, with the --version that is installed"
        return Fix(text, steps.on_secrets(line) + self.restart + _NEW_CA)

    def _by_hand(self, with_ca: bool) -> Fix:
        secret = self._facts.secret
        text = f"issue a new pair, store it in {self._secret}, and have the server load it"
        if not (secret and secret.parts) or secret.is_immutable or secret.parts.cert == secret.parts.key:
            return Fix(text)
        files = {"CERT_FILE": secret.parts.cert, "KEY_FILE": secret.parts.key}
        if with_ca:
            files["CA_FILE"] = secret.parts.ca or CA
        # The API server allows only letters, digits, `-`, `_` and `.` in the name of a key.
        sources = [Raw(f'--from-file={key}="${{{variable}:?}}"') for variable, key in files.items()]
        render = self._shell.kubectl(
            "create", "secret", "generic", "new", *sources, "--dry-run=client", "-o", "jsonpath={.data}"
        )
        patch = self._kubectl_secret("patch", "--patch-file=/dev/stdin")
        script = steps.on_secrets(f"""{render} | sed 's/.*/{{"data":&}}/' | {patch}""")
        script += self._bundle_from_secret + _NEW_CA if with_ca else Script()
        return Fix(f"{text}. First set {', '.join(files)} to the files", script + self.restart)
