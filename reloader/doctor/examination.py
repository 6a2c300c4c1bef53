"""Walk the links in order. The pod's are the sidecar's own decisions, and the rest are the audit's."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import UTC, datetime

import aiohttp

from reloader.doctor import caller
from reloader.doctor.entries import Entries
from reloader.doctor.findings import Finding, Link, State
from reloader.errors import CertificateError, Fault, Reason, ReloaderError
from reloader.kube.client import Client
from reloader.kube.credentials import in_pod
from reloader.kube.resources import Object, Query
from reloader.pki.checks import check_servable
from reloader.runtime.settings import Address
from reloader.sidecar.candidates import Candidate
from reloader.sidecar.clusters import Clusters
from reloader.sidecar.decide import decide
from reloader.sidecar.facts import Facts
from reloader.sidecar.near_misses import near_misses, no_match
from reloader.sidecar.probe import look
from reloader.sidecar.settings import Settings
from reloader.survey.facts import Facts as AuditFacts
from reloader.trust.chain import Chain


class Examination:
    def __init__(self, settings: Settings, clusters: Clusters) -> None:
        self._settings, self._clusters = settings, clusters
        self._source, self._callers = clusters.source, clusters.callers or clusters.home
        self._now = datetime.now(UTC)
        # From a laptop the pod's files and loopback are out of sight, which is no fault of theirs.
        self._is_local = in_pod() or settings.cert_dir.is_dir()
        self._listed: dict[Query, list[Object]] = {}
        self._newest: dict[str, Candidate] = {}
        self._on_disk: dict[str, Candidate] = {}
        self._served: Chain | None = None

    async def findings(self) -> list[Finding]:
        names, entries = self._settings.names, Entries(self._settings, self._clusters, self._now)
        in_the_pod = [
            *await self._rbac(),
            *[await self._secret(name) for name in names],
            *[await self._files(name) for name in names],
            await self._served_leaf(),
        ]
        pairs = {
            name: [each[name] for each in (self._on_disk, self._newest) if name in each] for name in names
        }
        await entries.read(pairs, self._listed)
        gathered = await caller.gather(self._callers, entries.of(*names), self._settings)
        trust: list[Finding] = []
        for name in names:
            own = entries.of(name)
            trust += self._judge(name, [facts for facts in gathered if facts.webhook in own])
        return [*in_the_pod, *entries.findings, *trust, *self._services(gathered)]

    async def _rbac(self) -> list[Finding]:
        queries = dict.fromkeys(self._settings.queries(self._source.namespace).values(), self._source)
        queries |= {reference.query: self._callers for reference in self._settings.trust.objects}
        errors = await asyncio.gather(*(self._try(client, query) for query, client in queries.items()))
        who = "the pod's credentials" if in_pod() else "your credentials"
        verbs = "list and watch" if self._settings.watch else "list"
        broken = [Finding.of(Link.RBAC, error.fault) for error in errors if error]
        return broken or [
            Finding(Link.RBAC, State.OK, f"{who} may {verbs} {', and '.join(map(str, queries))}")
        ]

    async def _try(self, client: Client, query: Query) -> ReloaderError | None:
        """Make the sidecar's own requests, which is better proof than asking whether we may."""
        try:
            listing = await client.list(query)
            self._listed[query] = listing.items
            if self._settings.watch:
                with suppress(TimeoutError):
                    async with (
                        asyncio.timeout(5),
                        aclosing(client.watch(query, listing.version, 1)) as events,
                    ):
                        await anext(events, None)
        except ReloaderError as error:
            return error
        return None

    async def _secret(self, name: str) -> Finding:
        settings = self._settings
        secrets = self._listed.get(settings.queries(self._source.namespace)[name])
        if secrets is None:
            return Finding(Link.SECRET, State.SKIPPED, "the Secrets cannot be listed")
        ours = [secret for secret in secrets if settings.name_of(secret) == name]
        candidates = [Candidate.read(secret, settings.keys_to_read, self._now) for secret in ours]
        decision = decide(Facts(candidates, hostnames=settings.hostnames), self._now)
        if decision.newest is None:
            query = settings.query(self._source.namespace, [name])
            return Finding.of(Link.SECRET, no_match(query, await near_misses(self._source, query)))
        secret = decision.newest.secret
        if fault := decision.fault if decision.rejected else decision.newest.chain.flaw:
            return Finding.of(Link.SECRET, fault.about(f"Secret {secret}"))
        self._newest[name] = decision.newest
        return Finding(Link.SECRET, State.OK, f"{secret} holds {decision.newest.chain.info}")

    async def _files(self, name: str) -> Finding:
        directory = self._settings.directory(name)
        if not self._is_local:
            return Finding(
                Link.FILES, State.SKIPPED, f"{directory.path} is not here; run this by kubectl exec"
            )
        try:
            pair = directory.read()
            on_disk = self._on_disk[name] = Candidate(pair)
            check_servable(pair, self._now, self._settings.hostnames, directory.names.cert)
        except CertificateError as error:
            fix = "mend any link above, then see the sidecar's log and that it mounts this directory"
            fault = error.fault if error.reason is Reason.DISK_ERROR else replace(error.fault, remedy=fix)
            return Finding.of(Link.FILES, fault.about(str(directory.path)))
        has, newest = f"{directory.path} has {pair.info}", self._newest.get(name, on_disk).pair
        if newest == pair:
            return Finding(Link.FILES, State.OK, has)
        if await self._is_held(name):
            return Finding(Link.FILES, State.OK, f"{has} while the trust gate holds {newest.info}")
        cause = f"{has}, not the Secret's {newest.info}"
        return Finding.of(
            Link.FILES, Fault(Reason.OUT_OF_DATE, cause, "check that the sidecar runs, and see its log")
        )

    async def _is_held(self, name: str) -> bool:
        """Only the running sidecar knows what it is waiting for."""
        if not (address := self._settings.metrics_address):
            return False
        url = f"http://{Address(address.host or '127.0.0.1', address.port)}/status"
        with suppress(aiohttp.ClientError, OSError, KeyError, TypeError, ValueError):
            async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(3)) as reply:
                return bool((await reply.json())["names"][name]["held"])
        return False

    async def _served_leaf(self) -> Finding:
        address, expected = self._settings.probe_address, self._chains()
        is_guess = self._settings.is_probe_a_guess
        if address is None:
            return Finding(Link.SERVED, State.SKIPPED, "RELOADER_PROBE_ADDRESS is off")
        if is_guess and not self._is_local:
            return Finding(Link.SERVED, State.SKIPPED, "the server is not here; run this by kubectl exec")
        seen = await look(address, expected, is_guess=is_guess)
        self._served = seen.chain
        if seen.reason is Reason.NOT_LISTENING and is_guess:
            return Finding(Link.SERVED, State.SKIPPED, str(seen.fault))
        if seen.reason is Reason.NOT_LISTENING and not self._is_local:
            return Finding(Link.SERVED, State.SKIPPED, f"{address} is out of reach; try kubectl port-forward")
        if seen.chain and not expected:
            message = f"{address} serves {seen.chain.info}, but there is no pair to compare it with"
            return Finding(Link.SERVED, State.SKIPPED, message)
        if seen.fault:
            return Finding.of(Link.SERVED, seen.fault)
        return Finding(Link.SERVED, State.OK, f"{address} serves {seen.chain and seen.chain.info}")

    def _judge(self, name: str, entries: Sequence[AuditFacts]) -> Iterator[Finding]:
        on_disk, newest = (
            each[name].chain if name in each else None for each in (self._on_disk, self._newest)
        )
        published = on_disk or newest
        probed = self._served and (published is None or self._served.stands_for(published, self._chains()))
        chains = {
            "the served leaf": self._served if probed else None,
            "the published leaf": on_disk,
            "the newest Secret's leaf": newest,
        }
        known = {label: chain for label, chain in chains.items() if chain}
        if not (in_service := next(iter(known.values()), None)):
            if entries:
                yield Finding(Link.CABUNDLE, State.SKIPPED, "there is no leaf to verify")
            return
        if entries:
            yield caller.trust(known, entries, self._now)
        own = [facts for facts in entries if (published or in_service).covers(facts.bundle.host)]
        yield from caller.expiry(in_service, own, self._now)

    def _services(self, entries: Sequence[AuditFacts]) -> list[Finding]:
        # From a laptop the probe goes through a forwarded port, whose number means nothing.
        is_ours = self._is_local and (self._served or not self._settings.is_probe_a_guess)
        server = self._settings.probe_address if is_ours else None
        return list(
            dict.fromkeys(filter(None, (caller.service(facts, server, self._now) for facts in entries)))
        )

    def _chains(self) -> list[Chain]:
        return [each.chain for each in (self._newest | self._on_disk).values()]
