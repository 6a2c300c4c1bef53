"""Walk the links in order. The pod's are the sidecar's own decisions, and the rest are the audit's."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import UTC, datetime

import aiohttp

from reloader.audit.facts import Facts as AuditFacts
from reloader.audit.webhooks import Webhook, webhooks_in
from reloader.doctor import caller
from reloader.doctor.findings import Finding, Link, State
from reloader.doctor.near_misses import near_misses
from reloader.errors import CertificateError, Fault, Reason, ReloaderError, interpreting
from reloader.kube.cabundles import Reference
from reloader.kube.client import Client
from reloader.kube.credentials import in_pod
from reloader.kube.resources import SECRETS, Object, Query
from reloader.pki.checks import check_servable
from reloader.runtime.settings import Address
from reloader.sidecar.candidates import Candidate
from reloader.sidecar.decide import decide
from reloader.sidecar.facts import Facts
from reloader.sidecar.gate import not_found
from reloader.sidecar.probe import look
from reloader.sidecar.settings import Settings
from reloader.trust.chain import Chain


class Examination:
    def __init__(self, settings: Settings, source: Client, home: Client) -> None:
        self._settings = settings
        self._source, self._home = source, home
        self._now = datetime.now(UTC)
        # From a laptop the pod's files and loopback are out of sight, which is no fault of theirs.
        self._is_local = in_pod() or settings.cert_dir.is_dir()
        self._listed: dict[Query, list[Object]] = {}
        self._newest: dict[str, Chain] = {}
        self._on_disk: dict[str, Chain] = {}
        self._served: Chain | None = None
        self._webhooks: list[Webhook] = []

    async def findings(self) -> list[Finding]:
        names = self._settings.names
        in_the_pod = [
            *await self._rbac(),
            *[await self._secret(name) for name in names],
            *[await self._files(name) for name in names],
            await self._served_leaf(),
            *self._read_objects(),
        ]
        ours = [
            one for one in self._webhooks if any(chain.covers(one.entry.host) for chain in self._chains())
        ]
        entries = await caller.gather(self._home, ours or self._webhooks, self._settings)
        trust = [finding for name in names for finding in self._judge(name, entries)]
        return [*in_the_pod, *trust, *self._services(entries)]

    async def _rbac(self) -> list[Finding]:
        queries = dict.fromkeys(self._settings.queries(self._source.namespace).values(), self._source)
        queries |= {reference.query: self._home for reference in self._settings.trust}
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
        candidates = [Candidate.read(secret, settings.keys_to_read) for secret in ours]
        decision = decide(Facts(candidates, hostnames=settings.hostnames), self._now)
        if decision.newest is None:
            return await self._no_match(settings.query(self._source.namespace, [name]))
        secret = decision.newest.secret
        if fault := decision.fault if decision.rejected else decision.newest.chain.flaw:
            return Finding.of(Link.SECRET, fault.about(f"Secret {secret}"))
        chain = self._newest[name] = decision.newest.chain
        return Finding(Link.SECRET, State.OK, f"{secret} holds {chain.info}")

    async def _no_match(self, query: Query) -> Finding:
        near = []
        with suppress(ReloaderError):  # RBAC may grant the one name only.
            everything = await self._source.list(Query(SECRETS, query.namespace), metadata_only=True)
            near = near_misses(query, everything.items)
        cause = f"there are no {query}" + (f". These nearly match: {', '.join(near)}" if near else "")
        return Finding.of(Link.SECRET, Fault(Reason.NO_MATCH, cause, "correct the labels, name or namespace"))

    async def _files(self, name: str) -> Finding:
        directory = self._settings.directory(name)
        if not self._is_local:
            return Finding(
                Link.FILES, State.SKIPPED, f"{directory.path} is not here; run this by kubectl exec"
            )
        try:
            pair = directory.read()
            chain = self._on_disk[name] = Chain.of(pair)
            check_servable(pair, self._now, self._settings.hostnames, directory.names.cert)
        except CertificateError as error:
            fix = "mend any link above, then see the sidecar's log and that it mounts this directory"
            fault = error.fault if error.reason is Reason.DISK_ERROR else replace(error.fault, remedy=fix)
            return Finding.of(Link.FILES, fault.about(str(directory.path)))
        has, newest = f"{directory.path} has {pair.info}", self._newest.get(name, chain)
        if (newest.certificates, newest.ca) == (chain.certificates, chain.ca):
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
        if address is None:
            return Finding(Link.SERVED, State.SKIPPED, "RELOADER_PROBE_ADDRESS is not set")
        seen = await look(address, expected)
        self._served = seen.chain
        if seen.reason is Reason.NOT_LISTENING and not self._is_local:
            return Finding(Link.SERVED, State.SKIPPED, f"{address} is out of reach; try kubectl port-forward")
        if seen.chain and not expected:
            message = f"{address} serves {seen.chain.info}, but there is no pair to compare it with"
            return Finding(Link.SERVED, State.SKIPPED, message)
        if seen.fault:
            return Finding.of(Link.SERVED, seen.fault)
        return Finding(Link.SERVED, State.OK, f"{address} serves {seen.chain and seen.chain.info}")

    def _read_objects(self) -> Iterator[Finding]:
        """Gather the entries, and say of each object that gives none why that is."""
        if not self._settings.trust:
            yield Finding(Link.CABUNDLE, State.SKIPPED, "RELOADER_TRUST is not set")
        for reference in self._settings.trust:
            items = self._listed.get(reference.query)
            if items is None:
                yield Finding(Link.CABUNDLE, State.SKIPPED, f"{reference} cannot be read")
            elif not items:
                yield Finding.of(Link.CABUNDLE, not_found(reference))
            else:
                yield from self._read_object(reference, items[0])

    def _read_object(self, reference: Reference, item: Object) -> Iterator[Finding]:
        try:
            with interpreting(reference):
                webhooks = [one for one in webhooks_in(reference, item) if one.entry.is_verified]
        except ReloaderError as error:
            yield Finding.of(Link.CABUNDLE, error.fault, State.WARNING)
            return
        if not webhooks:
            yield Finding(Link.CABUNDLE, State.SKIPPED, f"{reference} verifies no server")
        self._webhooks += webhooks

    def _judge(self, name: str, entries: Sequence[AuditFacts]) -> Iterator[Finding]:
        published = self._on_disk.get(name) or self._newest.get(name)
        probed = self._served and (published is None or self._served.stands_for(published, self._chains()))
        chains = {
            "the served leaf": self._served if probed else None,
            "the published leaf": self._on_disk.get(name),
            "the newest Secret's leaf": self._newest.get(name),
        }
        known = {label: chain for label, chain in chains.items() if chain}
        if not (in_service := next(iter(known.values()), None)):
            if entries:
                yield Finding(Link.CABUNDLE, State.SKIPPED, "there is no leaf to verify")
            return
        # An object may also list other servers' webhooks. If the leaf covers no host, it fails in any.
        own = [facts for facts in entries if (published or in_service).covers(facts.bundle.host)]
        if entries:
            yield caller.trust(known, own or entries, self._now)
        yield from caller.expiry(in_service, own, self._now)

    def _services(self, entries: Sequence[AuditFacts]) -> list[Finding]:
        # From a laptop the probe goes through a forwarded port, whose number means nothing.
        server = self._settings.probe_address if self._is_local else None
        return list(
            dict.fromkeys(filter(None, (caller.service(facts, server, self._now) for facts in entries)))
        )

    def _chains(self) -> list[Chain]:
        return list((self._newest | self._on_disk).values())
