"""One audit: gather the facts on every webhook at once, and have each judged."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import TypeVar

from reloader.audit.backend import Backend
from reloader.audit.decide import decide
from reloader.audit.discovery import Discovery
from reloader.audit.facts import Facts
from reloader.audit.findings import Decision, Finding, State
from reloader.audit.managers import CERTIFICATE_NAME
from reloader.audit.report import Report
from reloader.audit.scope import guards_new_pods
from reloader.audit.settings import Settings
from reloader.audit.webhooks import Webhook
from reloader.errors import ReloaderError, interpreting
from reloader.kube.client import Client
from reloader.kube.resources import NAMESPACES, Resource, is_object_name
from reloader.webhooks.dialler import Dialler

CERTIFICATES = Resource("cert-manager.io", "certificates", "Certificate")
_CLOCK_SLACK = timedelta(seconds=5)

_T = TypeVar("_T")
#: Is told how many steps are done, and of how many.
Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Controller:
    settings: Settings
    client: Client
    #: Whether we run in the cluster that we audit.
    is_inside: bool
    #: How many endpoints may be dialled at a time.
    sockets: int = 128

    async def audit(self, progress: Progress = lambda done, total: None) -> Report:
        discovery = Discovery(self.client)
        found, unread = await discovery.webhooks(self.settings.objects)
        webhooks = [each for each in found if self.settings.includes(each.entry)]
        # The reads come first, so that their work does not count against the handshakes' deadline.
        progress(0, 2 * len(webhooks))
        steps = iter(range(1, 2 * len(webhooks) + 1))

        async def counted(step: Awaitable[_T]) -> _T:
            result = await step
            progress(next(steps), 2 * len(webhooks))
            return result

        read = await asyncio.gather(*(counted(self._read(each, discovery)) for each in webhooks))
        async with Dialler(self.client, is_inside=self.is_inside, sockets=self.sockets) as dialler:
            gathered = await asyncio.gather(*(counted(_with_answers(each, dialler)) for each in read))
        now = self._now()
        decisions = [_decide_or_give_up(facts, now) for facts in gathered]
        for reference, fault in unread.items():
            decisions.append(Decision(reference=reference, findings=(Finding(State.UNKNOWN, fault),)))
        decisions.sort(key=lambda each: each.rank)
        failed = *unread.values(), *filter(None, (each.backend.unseen for each in read))
        return Report(now, tuple(decisions), discovery.missed, failed, self.settings.namespace)

    async def _read(self, webhook: Webhook, discovery: Discovery) -> Facts:
        backend = await discovery.backend(webhook.entry)
        return Facts(
            webhook=webhook,
            backend=backend,
            system_roots=() if webhook.entry.ca_bundle else _system_roots(),
            namespace_labels=await _namespace_labels(webhook, backend, discovery),
            lost_certificate=await _lost_certificate(backend, discovery),
            warn_within=self.settings.warn_within,
        )

    def _now(self) -> datetime:
        """The API server judges by its clock. We read that to a second only, so ours serves if near."""
        ours, its = datetime.now(UTC), self.client.clock.now()
        return its if its and abs(its - ours) > _CLOCK_SLACK else ours


def _decide_or_give_up(facts: Facts, now: datetime) -> Decision:
    webhook = facts.webhook
    try:
        with interpreting("it, or what stands behind it,"):
            return decide(facts, now)
    except ReloaderError as error:
        findings = (Finding(State.UNKNOWN, error.fault),)
        return Decision(reference=webhook.reference, webhook=webhook.entry.name, findings=findings)


async def _with_answers(facts: Facts, dialler: Dialler) -> Facts:
    return replace(facts, answers=await dialler.answers(facts.webhook.entry, facts.backend.route))


async def _namespace_labels(
    webhook: Webhook, backend: Backend, discovery: Discovery
) -> Mapping[str, str] | None:
    if not (webhook.entry.service and backend.pods and guards_new_pods(webhook)):
        return None
    found = await discovery.get(NAMESPACES, webhook.entry.service.namespace)
    return found["metadata"].get("labels", {}) if isinstance(found, dict) else None


async def _lost_certificate(backend: Backend, discovery: Discovery) -> str | None:
    """cert-manager leaves a Secret behind when its Certificate is deleted, or it is uninstalled."""
    secret = backend.secret
    if secret is None or not is_object_name(name := secret.annotations.get(CERTIFICATE_NAME, "")):
        return None
    return name if await discovery.get(CERTIFICATES, name, secret.name.partition("/")[0]) is None else None


@cache
def _system_roots() -> tuple[bytes, ...]:
    return tuple(ssl.create_default_context().get_ca_certs(binary_form=True))
