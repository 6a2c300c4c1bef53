"""Write the fixes that issue a certificate, inject its CA, or have a server load it."""

from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial

from reloader.kube.resources import SECRETS
from reloader.pki.pair import CA
from reloader.survey.fixes import pairs, steps
from reloader.survey.fixes.script import Fix, Repair, Script
from reloader.survey.managers.row import Reissue
from reloader.survey.managers.table import CERT_MANAGER, CERTGEN, CERTGEN_NAMES, ITSELF
from reloader.survey.observations import DeployedDefinition, Facts
from reloader.survey.secrets import Secret
from reloader.survey.shell import jsonpath
from reloader.trust.bundle import LONG_AGO

_NEW_PAIR = f"The commands make a pair of {pairs.YEARS} years; `reloader adopt` has one renewed for good"


class CertificateFixes:
    def __init__(self, facts: Facts, now: datetime) -> None:
        self._facts, self._now, self._shell = facts, now, facts.shell
        self._secret = f"Secret {facts.secret.name}" if facts.secret else "its Secret"
        # cert-manager's own webhook has an injected caBundle, and makes its leaf in memory.
        makes_its_own = facts.has_no_secret and facts.manager in (None, CERT_MANAGER)
        self._renewer = ITSELF if makes_its_own else facts.manager

    def renew(self, *, is_urgent: bool = True) -> Fix:
        """Return the fix for an expiring leaf. Only an urgent one restarts pods to make a manager renew."""
        facts, manager, certificate = self._facts, self._renewer, self._facts.certificate
        if manager is None:
            return self._from_files
        if facts.is_manager_off:
            return Fix("turn the program's rotator on again, or see `reloader adopt`")
        if certificate and certificate.exists is False:
            return Fix(
                f"create the cert-manager Certificate {certificate.name} again, or see `reloader adopt`"
            )
        text = manager.renew.format(secret=self._secret)
        match manager.reissue:
            case Reissue.RESTART if is_urgent and (restart := self._then_restart(None)):
                return Fix(text, replace(restart, writes=restart.writes | {SECRETS}))
            case Reissue.NEW_PAIR if script := self._replace_pair(Repair.NEW_PAIR):
                return Fix(f"{text}. {_NEW_PAIR}", script)
            case Reissue.NEW_PAIR:
                return Fix(f"{text}. Replace the pair, and add its CA to every caBundle first")
            case Reissue.RUN_ISSUER if facts.issuer and facts.secret:
                return self._by_our_issuer(facts.issuer, facts.secret, is_urgent)
        return Fix(text)

    @cached_property
    def rename(self) -> Fix:
        """Return the fix for a leaf that lacks the called host."""
        manager = self._facts.manager
        if manager is None and self._facts.secret:
            return replace(self._from_files, text=f"with that name, {self._from_files.text}")
        if manager and manager.reissue is Reissue.NEW_PAIR:
            return self.renew()
        return Fix((manager or ITSELF).rename)

    def recreate(self, missing: Secret) -> Fix:
        """Return the fix for a missing Secret. It is taken for the pair's if no other Secret holds one."""
        facts, manager = self._facts, self._facts.manager
        is_the_pairs = facts.secret is None and len(facts.missing) == 1
        if manager and is_the_pairs and manager.needs_empty_secret:
            host = facts.webhook.entry.host
            callers = facts.index.by_host[host] or [facts.webhook]
            create = "create", "secret", "generic", missing.mount.secret
            script = Script(
                repair=Repair.EMPTY_SECRET,
                saves={
                    "webhooks": facts.index.once(
                        ("read", host), partial(steps.read_objects, self._shell, callers)
                    )
                },
                steps=(self._shell.kubectl(*create, namespace=missing.namespace),),
                writes=frozenset({SECRETS}),
            )
            text = "create it empty, and the program fills it. Calls fail until the pods have its new pair"
            return Fix(text, script if manager.injects_itself else self._then_restart(script))
        is_certgens = manager and is_the_pairs and manager.name == CERTGEN.name
        if is_certgens and (new := pairs.replace_pair(facts, missing, CERTGEN_NAMES, Repair.NEW_PAIR)):
            return Fix(f"certgen makes it only in an upgrade. {_NEW_PAIR}", self._then_restart(new))
        return Fix("create it before a pod restarts, or see why whatever should make it has not")

    @cached_property
    def inject(self) -> Fix:
        facts, manager, writer = self._facts, self._facts.manager, self._facts.webhook.writer
        advice = manager.inject if manager else ""
        if manager and writer and writer.applies_manifests and writer.name not in manager.writers:
            advice = f"take caBundle out of the manifest that {writer.name} applies; then {advice}"
        if self.copy_ca and facts.secret and facts.secret.parts:
            copy = f"copy `{facts.secret.parts.ca}` of {self._secret} to the caBundle"
            return Fix(f"{copy}. To keep it there, {advice}" if advice else copy, self.copy_ca)
        if manager is None:
            return Fix("add the PEM of the leaf's CA to the caBundle, base64-encoded once")
        return Fix(advice, self._then_restart(None) if manager.reissue is Reissue.RESTART else None)

    @cached_property
    def copy_ca(self) -> Script | None:
        """Replace the caBundle with the Secret's CAs, but only if those would let every replica pass."""
        facts, secret = self._facts, self._facts.secret
        if not (secret and secret.parts and secret.chain and secret.cas):
            return None
        bundle = replace(facts.bundle, settled_at=dict.fromkeys(secret.cas, LONG_AGO))
        is_one_unseen = any(where.is_ready and not answer.chain for where, answer in facts.answers.items())
        if (is_one_unseen and facts.bundle.cas) or any(
            bundle.rule_on(chain, self._now).fault for chain in (*facts.served.values(), secret.chain)
        ):
            return None
        read = self._shell.on_secret(secret.name, "get", "-o", jsonpath(secret.parts.ca or CA))
        return steps.patch_alike(facts, Repair.COPY_CA, {"caBundle": steps.CA_VARIABLE}, f"ca=$({read})")

    def reload(self, *, at_once: bool = False) -> Fix:
        """Return the fix for a stale replica. It restarts no pod into a missing or refused Secret."""
        facts, secret = self._facts, self._facts.secret
        if secret and secret.mount.by_sub_path:
            text = "restart the pod, and mount the Secret without `subPath`, which the kubelet never updates"
        else:
            when = "" if at_once else " if this lasts over two minutes"  # The kubelet's own lag.
            text = f"restart the pod{when}, and have its server reload the pair when it changes"
        is_refused = secret and (not secret.chain or facts.bundle.rule_on(secret.chain, self._now).refuses)
        if facts.missing or (is_refused and facts.webhook.entry.is_verified):
            return Fix(f"repair the Secret first; then {text}")
        return Fix(text, self.restart)

    @property
    def restart(self) -> Script | None:
        return self._then_restart(None)

    def _then_restart(self, script: Script | None) -> Script | None:
        """Add a restart of the pods that showed a leaf for the host, and of no other that is selected."""
        facts = self._facts
        if script and facts.has_sidecar:
            return script
        shown = {where: chain for where in facts.pod_at if (chain := facts.answers[where].chain)}
        own = [where for where, chain in shown.items() if chain.covers(facts.bundle.host)] or shown
        return steps.restart(
            facts, [facts.pod_at[where] for where in own] or facts.backend.pods or (), script
        )

    def _replace_pair(self, repair: Repair) -> Script | None:
        facts, secret = self._facts, self._facts.secret
        if not (secret and (keys := secret.parts)):
            return None

        def build() -> Script | None:
            script = pairs.replace_pair(facts, secret, keys, repair)
            return script and self._then_restart(script)

        return facts.index.once((repair, facts.webhook.entry.server), build)

    @cached_property
    def _from_files(self) -> Fix:
        text = f"issue a new pair, add its CA to the caBundle, and store it in {self._secret}"
        if script := self._replace_pair(Repair.PAIR_FROM_FILES):
            return Fix(f"{text}. First set {', '.join(pairs.VARIABLES)} to its files", script)
        return Fix(text)

    def _by_our_issuer(self, issuer: DeployedDefinition, secret: Secret, is_urgent: bool) -> Fix:
        issue = self._shell.command("reloader", "issue", "--once", "--config=/dev/stdin", *issuer.flags)
        script = Script(
            repair=Repair.RUN_ISSUER,
            saves={"secret": self._shell.on_secret(secret.name, "get")},
            steps=(f"{issuer.read_config(self._shell)} | {issue}",),
            writes=frozenset({SECRETS}),
        )
        logs = issuer.on_deployment(self._shell, "logs")
        text = (
            f"run the issuer once from here, with its own config; then see `{logs}` for why it did not renew"
        )
        return Fix(text, self._then_restart(script) if is_urgent else script)
