"""Work out which objects and Secrets have to move together.

The issuer sets every caBundle of an object, and a leaf must be trusted by every object that calls its server.
So an object brings in the Secrets of all its servers, and a Secret brings in all the objects that reach it.
A recipe's values turn a chart's own certificates off all at once, so its webhooks move together too.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from datetime import datetime

from reloader.adopt.helm import Release, release_of
from reloader.adopt.inputs import Facts
from reloader.kube.cabundles import Reference
from reloader.pki.cabundle import cas_in, certificates_in
from reloader.pki.certificate import Certificate
from reloader.pki.pair import CERT
from reloader.survey.managers import manager_named, manager_of, program_of
from reloader.survey.managers.row import Installation, Manager, Recipe
from reloader.survey.managers.table import (
    ARGO_CD,
    CERT_MANAGER,
    FLUX,
    GARDENER,
    NO_SECRET,
    OLM,
    OPENSHIFT,
    RELOADER,
)
from reloader.survey.pods import Mount
from reloader.survey.secrets import Secret
from reloader.survey.webhooks import Webhook
from reloader.trust.chain import Chain

#: These serve any program, and are turned on by choice. A recipe starts from the chart's defaults.
_GENERAL_MANAGERS = CERT_MANAGER, OPENSHIFT, OLM, GARDENER, ARGO_CD, FLUX


@dataclass(frozen=True)
class Server:
    """A server is a Secret together with the webhooks whose replicas serve its pair."""

    secret: Secret
    webhooks: tuple[Webhook, ...]

    @property
    def namespace(self) -> str:
        return self.secret.namespace

    @property
    def managers(self) -> list[Manager | None]:
        return list(dict.fromkeys(manager_of(Installation(one, self.secret)) for one in self.webhooks))

    @property
    def was_written_by_us(self) -> bool:
        """Whether our issuer has ever written the Secret, or was the last to write a caBundle."""
        return self.secret.has_our_labels or any(
            manager_named(one.writer) is RELOADER for one in self.webhooks
        )

    def is_behind(self, mount: Mount, pod_namespace: str) -> bool:
        return f"{mount.namespace or pod_namespace}/{mount.secret}" == self.secret.name

    def trusted_chain(self, now: datetime) -> Chain | None:
        """Return the Secret's chain if a caBundle trusts it, or did until it expired.

        Whoever can write the Secret can put any name in a leaf of their own, for our CA to sign.
        """
        if not (chain := self.secret.chain):
            return None
        bundles = (cas_in(webhook.entry.ca_bundle) for webhook in self.webhooks)
        paths = (path for cas in bundles for path in chain.paths_to(cas).found)
        return chain if any(path.is_certain and path.not_before <= now for path in paths) else None


@dataclass(frozen=True)
class Group:
    """A group is what one signer Secret takes over."""

    objects: tuple[Reference, ...]
    webhooks: tuple[Webhook, ...]
    servers: tuple[Server, ...]

    @property
    def without_secret(self) -> list[Webhook]:
        return [each for each in self.webhooks if not any(each in one.webhooks for one in self.servers)]

    @property
    def recipe(self) -> Recipe | None:
        """Return the program's recipe, if the program was installed in the way that the recipe expects."""
        program = program_of(self.webhooks)
        recipe = program.recipe if program else None
        managers = [manager for server in self.servers for manager in server.managers]
        if recipe is None or any(manager in _GENERAL_MANAGERS for manager in managers):
            return None
        if recipe.why_not_derived == NO_SECRET and self.servers:
            return None
        return recipe if all(map(recipe.fits_chart_of, self.webhooks)) else None

    @property
    def upgrade(self) -> tuple[Recipe, Release] | None:
        """Return the recipe and the release, if an upgrade with its values stops the earlier manager."""
        recipe, release = self.recipe, release_of(self.webhooks)
        return (recipe, release) if recipe and recipe.values and release else None

    @property
    def injected(self) -> tuple[Webhook, ...]:
        """Return the webhooks that the issuer injects. There are none if their program injects itself."""
        managers = (manager for server in self.servers for manager in server.managers)
        return () if any(manager and manager.injects_itself for manager in managers) else self.webhooks


def groups(facts: Facts) -> list[Group]:
    ties = [(webhook, _ties(facts, webhook)) for webhook in facts.webhooks]
    found: list[Group] = []
    for reference in facts.named:
        if not any(reference in each.objects for each in found):
            group = _group(facts, ties, [reference])
            while touching := [each for each in found if set(each.objects) & set(group.objects)]:
                found.remove(touching[0])
                group = _group(facts, ties, [*touching[0].objects, *group.objects])
            found.append(group)
    return found


def leads_to(chain: Chain, cas: Iterable[Certificate]) -> bool:
    """Whether a CA signed the chain. Dates are ignored, since an expired leaf still needs replacing."""
    return bool(chain.paths_to(tuple(cas)).found)


def _ties(facts: Facts, webhook: Webhook) -> set[Hashable]:
    """Return what can draw a webhook into a group: its host, its program, and the Secrets of its pods."""
    backend = facts.backend(webhook)
    mounted = (("secret", secret.name) for secret in (backend.secrets if backend else ()))
    return set(filter(None, (webhook.entry.host, _program(webhook), *mounted)))


def _group(facts: Facts, ties: list[tuple[Webhook, set[Hashable]]], start: list[Reference]) -> Group:
    objects = dict.fromkeys(start)
    while True:
        webhooks = tuple(each for name in objects for each in facts.webhooks if each.reference == name)
        secrets = {secret.name: secret for each in webhooks for secret in _own_secrets(facts, each)}
        wanted = {
            *(each.entry.host for each in webhooks if each.entry.service),
            *map(_program, webhooks),
            *(("secret", name) for name in secrets),
        }
        reached = dict.fromkeys(
            each.reference
            for each, its_ties in ties
            if its_ties & wanted or any(_accepts_without_pods(facts, each, one) for one in secrets.values())
        )
        if reached.keys() <= objects.keys():
            break
        objects |= reached
    servers = (
        Server(secret, tuple(each for each in webhooks if _is_served(facts, each, secret)))
        for secret in secrets.values()
    )
    return Group(tuple(objects), webhooks, tuple(servers))


def _program(webhook: Webhook) -> tuple[Manager, str] | None:
    """Identify one installation of a program that has a recipe, by its namespace."""
    program, service = program_of([webhook]), webhook.entry.service
    return (program, service.namespace) if program and service else None


def _own_secrets(facts: Facts, webhook: Webhook) -> list[Secret]:
    """Return the Secrets that clearly hold this webhook's pair, since the issuer will overwrite them."""
    if not (backend := facts.backend(webhook)):
        return []
    shown = {chain.leaf for chain in facts.served_by(webhook).chains.values()}
    for_the_host = [one for one in backend.secrets if one.chain and one.chain.covers(webhook.entry.host)]
    if in_service := [secret for secret in backend.secrets if secret.chain and secret.leaf in shown]:
        # The Service may also select another workload's pod, which serves a pair of its own.
        return [secret for secret in in_service if secret in for_the_host] or in_service

    # A server that signs for itself, as istiod does, may mount a CA that has the server's name.
    covering = [secret for secret in for_the_host if secret.leaf and not secret.leaf.is_ca]
    if len(covering) > 1:  # As in a rollout to another Secret. Any that is trusted may be in service.
        return [secret for secret in covering if _is_trusted(webhook, secret)]
    if covering or not (only := _only_candidate(backend.secrets)):
        return covering
    if only.chain is None:
        return [] if only.exists is None else [only]
    is_from_before_a_rename = _is_trusted(webhook, only) and not (shown or only.chain.leaf.is_ca)
    return [only] if is_from_before_a_rename else []


def _only_candidate(secrets: Iterable[Secret]) -> Secret | None:
    """Return the only Secret that could be meant for the pair, if there is exactly one."""
    possible = [secret for secret in secrets if _may_serve(secret)]
    return possible[0] if len(possible) == 1 else None


def _may_serve(secret: Secret) -> bool:
    if not secret.exists:
        return not secret.mount.is_optional
    if secret.chain:
        return secret.chain.flaw is None or not secret.chain.info.names
    return bool(secret.fault) or not secret.keys or CERT in secret.keys


def _is_trusted(webhook: Webhook, secret: Secret) -> bool:
    return bool(secret.chain and leads_to(secret.chain, certificates_in(webhook.entry.ca_bundle)))


def _is_served(facts: Facts, webhook: Webhook, secret: Secret) -> bool:
    is_own = any(each.name == secret.name for each in _own_secrets(facts, webhook))
    return is_own or _accepts_without_pods(facts, webhook, secret)


def _accepts_without_pods(facts: Facts, webhook: Webhook, secret: Secret) -> bool:
    """A URL, or a Service that selects no pods, leads to a Secret if the webhook accepts that very leaf."""
    if (backend := facts.backend(webhook)) and backend.pods:
        return False
    return bool(secret.chain and secret.chain.covers(webhook.entry.host)) and _is_trusted(webhook, secret)
