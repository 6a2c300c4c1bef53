"""Read the webhooks that each of the sidecar's pairs has to suit, as its gate would choose them."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from reloader.doctor.findings import Finding, Link, State
from reloader.errors import ReloaderError, interpreting
from reloader.kube.cabundles import Reference
from reloader.kube.resources import Object, Query
from reloader.sidecar.candidates import Candidate
from reloader.sidecar.clusters import Clusters
from reloader.sidecar.entries import our_entries
from reloader.sidecar.facts import Auto, Facts
from reloader.sidecar.gate import no_caller_known
from reloader.sidecar.memory import Memory
from reloader.sidecar.objects import not_found
from reloader.sidecar.settings import Settings
from reloader.survey.discovery import Discovery
from reloader.survey.webhooks import Webhook, webhooks_in
from reloader.trust.bundle import Bundle, covered_by
from reloader.webhooks.callers import Callers


class Entries:
    def __init__(self, settings: Settings, clusters: Clusters, now: datetime) -> None:
        self._settings, self._clusters, self._now = settings, clusters, now
        self._of: dict[str, list[Webhook]] = {}
        self._unseen = clusters.no_credentials
        #: Why an object or a pair has no entry to verify.
        self.findings: list[Finding] = []

    def of(self, *names: str) -> list[Webhook]:
        webhooks = (one for name in names for one in self._of.get(name, []))
        return list({(one.reference, one.entry.pointer): one for one in webhooks}.values())

    async def read(
        self, pairs: Mapping[str, Sequence[Candidate]], listed: Mapping[Query, list[Object]]
    ) -> None:
        """`pairs` has each name's pairs, with the published one first. `listed` has the listed objects."""
        trust = self._settings.trust
        if not trust.is_on:
            self._skip("RELOADER_TRUST is none")
            return
        found = await self._search(pairs) if trust.is_auto else self._in_listed_objects(listed)
        webhooks = [(self._bundle(one), one) for one in found if one.entry.is_verified]
        for name in pairs:
            ours = self._ours(name, pairs, [bundle for bundle, _ in webhooks])
            self._of[name] = [one for bundle, one in webhooks if bundle in ours]
        if self._unseen and not any(self._of.values()):
            blind = no_caller_known(self._unseen, self._settings).about("the trust gate is blind")
            self.findings.append(Finding.of(Link.CABUNDLE, blind, State.WARNING))
            return
        for name in pairs if trust.is_auto or webhooks else ():
            if not self._of[name]:
                self._skip(
                    f"no webhook calls a host of {name}" if pairs[name] else "there is no leaf to verify"
                )

    def _ours(
        self, name: str, pairs: Mapping[str, Sequence[Candidate]], bundles: list[Bundle]
    ) -> list[Bundle]:
        published = next(iter(pairs[name]), None)
        facts = Facts(
            pairs[name],
            published,
            bundles=bundles,
            other_names=[each[0].chain for other, each in pairs.items() if each and other != name],
            auto=Auto(self._settings.settle) if self._settings.trust.is_auto else None,
        )
        ours = our_entries([each.chain for each in pairs[name]], facts, self._now)
        # An object may also list other servers' webhooks. If the leaf covers no host, it fails in any.
        return (covered_by(published.chain, ours) if published else []) or ours

    def _bundle(self, webhook: Webhook) -> Bundle:
        (bundle,) = Memory(str(webhook.reference)).saw([webhook.entry], self._now, self._now).bundles.values()
        return bundle

    async def _search(self, pairs: Mapping[str, Sequence[Candidate]]) -> list[Webhook]:
        if not (client := self._clusters.callers):
            return []
        callers = Callers(client, self._settings.sync_period)
        await callers.search_once()
        self._unseen = callers.forbidden
        found = callers.of(pair.chain for each in pairs.values() for pair in each)
        webhooks, unread = await Discovery(client).webhooks(list(found)) if found else ([], {})
        faults = [*(fault for _, fault in callers.failing.values()), *unread.values()]
        self.findings += [Finding.of(Link.CABUNDLE, fault, State.WARNING) for fault in faults]
        return webhooks

    def _in_listed_objects(self, listed: Mapping[Query, list[Object]]) -> list[Webhook]:
        webhooks = []
        for reference in self._settings.trust.objects:
            items = listed.get(reference.query)
            if items is None:
                self._skip(f"{reference} cannot be read")
            elif not items:
                self.findings.append(Finding.of(Link.CABUNDLE, not_found(reference)))
            else:
                webhooks += self._in_object(reference, items[0])
        return webhooks

    def _in_object(self, reference: Reference, item: Object) -> list[Webhook]:
        try:
            with interpreting(reference):
                webhooks = list(webhooks_in(reference, item))
        except ReloaderError as error:
            self.findings.append(Finding.of(Link.CABUNDLE, error.fault, State.WARNING))
            return []
        if not any(one.entry.is_verified for one in webhooks):
            self._skip(f"{reference} verifies no server")
        return webhooks

    def _skip(self, why: str) -> None:
        self.findings.append(Finding(Link.CABUNDLE, State.SKIPPED, why))
