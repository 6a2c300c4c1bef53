"""Walk the links in order. It uses the sidecar's own decisions, so the two cannot disagree."""

import asyncio
from collections.abc import Iterator
from contextlib import aclosing, suppress
from datetime import UTC, datetime

import aiohttp

from reloader.doctor.findings import Finding, Link, State
from reloader.doctor.near_misses import near_misses
from reloader.errors import CertificateError, Reason, ReloaderError
from reloader.kube.client import Client
from reloader.kube.credentials import in_pod
from reloader.kube.resources import SECRETS, Object, Query
from reloader.pki.checks import check_servable
from reloader.pki.info import CertInfo
from reloader.pki.pair import Pair
from reloader.pki.pem import read_ca_bundle
from reloader.runtime.settings import Address
from reloader.sidecar.candidates import Candidate
from reloader.sidecar.decision import Facts, decide
from reloader.sidecar.probe import look
from reloader.sidecar.settings import Settings
from reloader.sidecar.trust import LONG_AGO, Bundle, Trust


class Examination:
    def __init__(self, settings: Settings, source: Client, home: Client) -> None:
        self._settings = settings
        self._source, self._home = source, home
        self._now = datetime.now(UTC)
        # From a laptop the pod's files and loopback are out of sight, which is no fault of theirs.
        self._is_local = in_pod() or settings.cert_dir.is_dir()
        self._listed: dict[Query, list[Object]] = {}
        self._newest: dict[str, Pair] = {}
        self._on_disk: dict[str, Pair] = {}

    async def findings(self) -> list[Finding]:
        names = self._settings.names
        return [
            *await self._rbac(),
            *[await self._secret(name) for name in names],
            *[await self._files(name) for name in names],
            await self._served_leaf(),
            *self._ca_bundles(),
        ]

    async def _rbac(self) -> list[Finding]:
        queries = {self._settings.query(self._source.namespace): self._source}
        queries |= {reference.query: self._home for reference in self._settings.trust}
        faults = await asyncio.gather(*(self._try(client, query) for query, client in queries.items()))
        who = "the pod's credentials" if in_pod() else "your credentials"
        verbs = "list and watch" if self._settings.watch else "list"
        broken = [Finding.broken(Link.RBAC, fault.reason, str(fault)) for fault in faults if fault]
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
        secrets = self._listed.get(settings.query(self._source.namespace))
        if secrets is None:
            return Finding(Link.SECRET, State.SKIPPED, "the Secrets cannot be listed")
        candidates = [Candidate.read(secret) for secret in secrets if settings.name_of(secret) == name]
        decision = decide(Facts(candidates, hostnames=settings.hostnames), self._now)
        if decision.newest is None:
            return await self._no_match(settings.query(self._source.namespace, name))
        secret, pair = decision.newest.secret, decision.newest.content
        if decision.rejected or not isinstance(pair, Pair):
            return Finding.broken(Link.SECRET, decision.reason, f"Secret {secret}: {decision.message}")
        self._newest[name] = pair
        return Finding(Link.SECRET, State.OK, f"{secret} holds {pair.info}")

    async def _no_match(self, query: Query) -> Finding:
        near = []
        with suppress(ReloaderError):  # RBAC may grant the one name only.
            everything = await self._source.list(Query(SECRETS, query.namespace), metadata_only=True)
            near = near_misses(query, everything.items)
        cause = f"there are no {query}" + (f". These nearly match: {', '.join(near)}" if near else "")
        return Finding.broken(Link.SECRET, Reason.NO_MATCH, f"{cause}; correct the labels, name or namespace")

    async def _files(self, name: str) -> Finding:
        directory = self._settings.directory(name)
        if not self._is_local:
            return Finding(
                Link.FILES, State.SKIPPED, f"{directory.path} is not here; run this by kubectl exec"
            )
        try:
            pair = directory.read()
            self._on_disk[name] = pair
            check_servable(pair, self._now, self._settings.hostnames)
        except CertificateError as error:
            cause = str(error).rpartition("; ")[0]
            fix = "mend any link above, then see the sidecar's log and that it mounts this directory"
            message = str(error) if error.reason is Reason.DISK_ERROR else f"{cause}; {fix}"
            return Finding.broken(Link.FILES, error.reason, f"{directory.path}: {message}")
        has, newest = f"{directory.path} has {pair.info}", self._newest.get(name, pair)
        if newest == pair:
            return Finding(Link.FILES, State.OK, has)
        if await self._is_held(name):
            return Finding(Link.FILES, State.OK, f"{has} while the trust gate holds {newest.info}")
        return Finding.broken(
            Link.FILES,
            Reason.OUT_OF_DATE,
            f"{has}, not the Secret's {newest.info}; check that the sidecar runs, and see its log",
        )

    async def _is_held(self, name: str) -> bool:
        """Only the running sidecar knows how long a CA has been settling."""
        if not (self._settings.trust and (address := self._settings.metrics_address)):
            return False
        url = f"http://{Address(address.host or '127.0.0.1', address.port)}/status"
        with suppress(aiohttp.ClientError, OSError, KeyError, TypeError, ValueError):
            async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(3)) as reply:
                return bool((await reply.json())["names"][name]["held"])
        return False

    async def _served_leaf(self) -> Finding:
        address, expected = self._settings.probe_address, list((self._newest | self._on_disk).values())
        if address is None:
            return Finding(Link.SERVED, State.SKIPPED, "RELOADER_PROBE_ADDRESS is not set")
        seen = await look(address, expected)
        if seen.reason is Reason.NOT_LISTENING and not self._is_local:
            return Finding(Link.SERVED, State.SKIPPED, f"{address} is out of reach; try kubectl port-forward")
        if seen.leaf and not expected:
            message = f"{address} serves {CertInfo.of(seen.leaf)}, but there is no pair to compare it with"
            return Finding(Link.SERVED, State.SKIPPED, message)
        if seen.reason is not Reason.UP_TO_DATE:
            return Finding.broken(Link.SERVED, seen.reason, seen.message)
        return Finding(Link.SERVED, State.OK, seen.message)

    def _ca_bundles(self) -> Iterator[Finding]:
        if not self._settings.trust:
            yield Finding(Link.CABUNDLE, State.SKIPPED, "RELOADER_TRUST is not set")
        bundles, readable = [], []
        for reference in self._settings.trust:
            items = self._listed.get(reference.query)
            if items is None:
                yield Finding(Link.CABUNDLE, State.SKIPPED, f"{reference} cannot be read")
            elif not items:
                message = f"{reference} does not exist; create it, or correct RELOADER_TRUST"
                yield Finding.broken(Link.CABUNDLE, Reason.NOT_FOUND, message)
            elif not (entries := reference.entries(items[0])):
                yield Finding(Link.CABUNDLE, State.SKIPPED, f"{reference} verifies no server")
            else:
                readable.append(str(reference))
                for entry in entries:
                    cas = dict.fromkeys(read_ca_bundle(entry.ca_bundle), LONG_AGO)
                    bundles.append(Bundle(str(reference), entry.host, cas))
        if bundles:
            for name in self._settings.names:
                yield self._trusted(name, Trust(bundles), ", ".join(readable))

    def _trusted(self, name: str, trust: Trust, where: str) -> Finding:
        current = self._on_disk.get(name)
        pairs = {"the published leaf": current, "the newest Secret's leaf": self._newest.get(name)}
        known = {label: pair for label, pair in pairs.items() if pair}
        for label, pair in known.items():
            if doubt := trust.doubt(pair, self._now, current):
                return Finding.broken(Link.CABUNDLE, doubt.reason, f"{label}, {pair.info}: {doubt.message}")
        if not known:
            return Finding(Link.CABUNDLE, State.SKIPPED, "there is no leaf to verify")
        return Finding(Link.CABUNDLE, State.OK, f"{where} trusts {next(iter(known.values())).info}")
