"""Check RBAC, the Secret, the files and the served leaf, with the sidecar's own code."""

import asyncio
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import datetime

import aiohttp

from reloader.doctor.checks import Check, Link
from reloader.errors import CertificateError, Fault, Reason, ReloaderError
from reloader.kube.client import Client
from reloader.kube.credentials import in_pod
from reloader.kube.resources import Object, Query
from reloader.pki.checks import check_servable
from reloader.runtime.settings import Address
from reloader.sidecar.clusters import Clusters
from reloader.sidecar.decide import decide
from reloader.sidecar.facts import Candidate, Facts
from reloader.sidecar.near_misses import near_misses, no_match
from reloader.sidecar.probe import look
from reloader.sidecar.settings import Settings
from reloader.survey.discovery import Discovery
from reloader.survey.findings import State
from reloader.tls.handshake import TIMEOUT_SECONDS
from reloader.trust.chain import Chain


class PodSide:
    def __init__(self, settings: Settings, clusters: Clusters, discovery: Discovery, now: datetime) -> None:
        self._settings, self._source, self._discovery, self._now = settings, clusters.source, discovery, now
        # From a laptop the pod's files and loopback are out of sight, which is no fault of theirs.
        self._is_local = in_pod() or settings.cert_dir.is_dir()
        self._listed: dict[Query, list[Object]] = {}
        self._newest: dict[str, Candidate] = {}
        self._on_disk: dict[str, Candidate] = {}
        self._served: Chain | None = None

    async def check(self) -> list[Check]:
        """Check the links in order. The other members then tell what was found."""
        return [
            *await self._rbac(),
            *await asyncio.gather(*map(self._secret, self._settings.names)),
            *await asyncio.gather(*map(self._files, self._settings.names)),
            await self._served_leaf(),
        ]

    def pairs(self, name: str) -> list[Candidate]:
        """Return the published pair and then the newest Secret's, as far as they were found."""
        return [each[name] for each in (self._on_disk, self._newest) if name in each]

    def chains(self, name: str) -> dict[str, Chain]:
        """Return a name's chains by their descriptions, with the one in service first."""
        served, pairs = self._served, self.pairs(name)
        is_probed = served and (not pairs or served.stands_for(pairs[0].chain, self._published()))
        chains = {"the served leaf": served} if served and is_probed else {}
        sources = {"the published leaf": self._on_disk, "the newest Secret's leaf": self._newest}
        return chains | {label: each[name].chain for label, each in sources.items() if name in each}

    @property
    def server(self) -> Address | None:
        """The server's address is unknown from a laptop, where the probe goes through a forwarded port."""
        is_known = self._is_local and (self._served or not self._settings.is_probe_a_guess)
        return self._settings.probe_address if is_known else None

    async def _rbac(self) -> list[Check]:
        """Make the sidecar's own requests, which is better proof than asking whether we may."""
        queries = dict.fromkeys(self._settings.queries(self._source.namespace).values(), self._source)
        queries |= {reference.query: self._discovery.client for reference in self._settings.trust.objects}
        faults = await asyncio.gather(*(self._try(client, query) for query, client in queries.items()))
        who = "the pod's credentials" if self._source.is_inside else "your credentials"
        verbs = "list and watch" if self._settings.watch else "list"
        passed = Check(Link.RBAC, State.OK, f"{who} may {verbs} {', and '.join(map(str, queries))}")
        return [Check.of(Link.RBAC, fault) for fault in faults if fault] or [passed]

    async def _try(self, client: Client, query: Query) -> Fault | None:
        try:
            with self._discovery.waiting_for(query):
                self._listed[query] = (await client.list(query)).items
                if self._settings.watch:
                    # The API server authorises a watch, and then says at once that version 1 is gone.
                    with suppress(TimeoutError):
                        async with asyncio.timeout(5), aclosing(client.watch(query, "1", 1)) as events:
                            await anext(events, None)
        except ReloaderError as error:
            return None if error.reason is Reason.GONE and query in self._listed else error.fault
        return None

    async def _secret(self, name: str) -> Check:
        settings = self._settings
        secrets = self._listed.get(settings.queries(self._source.namespace)[name])
        if secrets is None:
            return Check(Link.SECRET, State.SKIPPED, "the Secrets cannot be listed")
        ours = [secret for secret in secrets if settings.name_of(secret) == name]
        candidates = [Candidate.read(secret, settings.keys_to_read, self._now) for secret in ours]
        decision = decide(Facts(candidates, hostnames=settings.hostnames), self._now)
        if decision.newest is None:
            query = settings.query(self._source.namespace, [name])
            return Check.of(Link.SECRET, no_match(query, await near_misses(self._source, query)))
        secret = decision.newest.secret
        if fault := decision.fault if decision.rejected else decision.newest.chain.flaw:
            return Check.of(Link.SECRET, fault.about(f"Secret {secret}"))
        self._newest[name] = decision.newest
        return Check(Link.SECRET, State.OK, f"{secret} holds {decision.newest.chain.info}")

    async def _files(self, name: str) -> Check:
        directory = self._settings.directory(name)
        if not self._is_local:
            return Check(Link.FILES, State.SKIPPED, f"{directory.path} is not here; run this by kubectl exec")
        try:
            pair = directory.read()
            on_disk = self._on_disk[name] = Candidate(pair)
            check_servable(pair, self._now, self._settings.hostnames, directory.names.cert)
        except CertificateError as error:
            fix = "mend any link above, then see the sidecar's log and that it mounts this directory"
            fault = error.fault if error.reason is Reason.DISK_ERROR else replace(error.fault, remedy=fix)
            return Check.of(Link.FILES, fault.about(str(directory.path)))
        has, newest = f"{directory.path} has {pair.info}", self._newest.get(name, on_disk).pair
        if newest == pair:
            return Check(Link.FILES, State.OK, has)
        if await self._is_held(name):
            return Check(Link.FILES, State.OK, f"{has} while the trust gate holds {newest.info}")
        cause = f"{has}, not the Secret's {newest.info}"
        return Check.of(
            Link.FILES, Fault(Reason.OUT_OF_DATE, cause, "check that the sidecar runs, and see its log")
        )

    async def _is_held(self, name: str) -> bool:
        """Ask the running sidecar whether its trust gate holds a newer pair back."""
        if not (address := self._settings.metrics_address):
            return False
        url = f"http://{Address(address.host or '127.0.0.1', address.port)}/status"
        with suppress(aiohttp.ClientError, OSError, KeyError, TypeError, ValueError):
            async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(3)) as reply:
                return bool((await reply.json())["names"][name]["held"])
        return False

    async def _served_leaf(self) -> Check:
        address, expected = self._settings.probe_address, self._published()
        is_guess = self._settings.is_probe_a_guess
        if address is None:
            return Check(Link.SERVED, State.SKIPPED, "RELOADER_PROBE_ADDRESS is off")
        if is_guess and not self._is_local:
            return Check(Link.SERVED, State.SKIPPED, "the server is not here; run this by kubectl exec")
        with self._discovery.waiting_for(f"a handshake with {address}", TIMEOUT_SECONDS):
            seen = await look(address, expected, is_guess=is_guess)
        self._served = seen.chain
        if seen.reason is Reason.NOT_LISTENING and is_guess:
            return Check(Link.SERVED, State.SKIPPED, str(seen.fault))
        if seen.reason is Reason.NOT_LISTENING and not self._is_local:
            return Check(Link.SERVED, State.SKIPPED, f"{address} is out of reach; try kubectl port-forward")
        if seen.chain and not expected:
            message = f"{address} serves {seen.chain.info}, but there is no pair to compare it with"
            return Check(Link.SERVED, State.SKIPPED, message)
        if seen.fault:
            return Check.of(Link.SERVED, seen.fault)
        return Check(Link.SERVED, State.OK, f"{address} serves {seen.chain and seen.chain.info}")

    def _published(self) -> list[Chain]:
        return [each.chain for each in (self._newest | self._on_disk).values()]
