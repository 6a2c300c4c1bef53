"""What one process knows of one definition: the objects as last read, and what it has seen happen. Pure."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from reloader.errors import Fault, interpreting
from reloader.issuer.config.definitions import Address, Definition
from reloader.issuer.rules.contention import Contest
from reloader.issuer.rules.objects import BundleObject, SignerObject, TargetObject
from reloader.issuer.rules.ownership import why_anothers
from reloader.issuer.rules.replicas import Round
from reloader.issuer.rules.snapshot import Origin, Snapshot
from reloader.issuer.rules.step import Step
from reloader.issuer.stored.ca_state import CaState, ManagedCa
from reloader.kube.cabundles import Entry, Reference
from reloader.kube.resources import Object
from reloader.webhooks.served import Served


class Memory:
    def __init__(
        self,
        definition: Definition,
        identity: str,
        origin: Origin = Origin.START,
        distrusted: frozenset[str] = frozenset(),
    ) -> None:
        """`distrusted` is what this process saw under an earlier config."""
        self.definition, self._identity, self.distrusted = definition, identity, distrusted
        self._origin = origin
        self._signer = SignerObject.of(None, is_external=definition.is_external)
        self._bundles = {Address.of(place): BundleObject(place, definition) for place in definition.places}
        self._targets = {Address.of(target.secret): TargetObject(target) for target in definition.targets}
        self._contests: dict[Address, Contest] = {}
        self._staged: ManagedCa | None = None
        self._staged_since: datetime | None = None
        self._signing: ManagedCa | None = None
        self._signing_since: datetime | None = None
        self._round: Round | None = None
        #: When a target last got another leaf, or an injected object other entries.
        self.servers_changed_at: datetime | None = None

    @property
    def snapshot(self) -> Snapshot:
        """It shares our mappings, so that it costs nothing for each target. Use it before the next change."""
        return Snapshot(
            definition=self.definition,
            identity=self._identity,
            signer=self._signer,
            bundles=self._bundles,
            targets=self._targets,
            origin=self._origin,
            distrusted=self.distrusted,
            staged_since=self._staged_since,
            signing_since=self._signing_since,
            contests=self._contests,
            round=self._round,
        )

    def saw(self, address: Address, item: Object | None, now: datetime) -> None:
        """Every version counts, even one that is repaired before it is planned. Raises ReloaderError."""
        with interpreting("it"):
            if address in self._targets:
                self._saw_target(address, item, now)
            elif address in self._bundles:
                self._saw_bundle(address, item, now)
            else:
                self._saw_signer(item, now)
            if address not in self._targets:
                self._review_ownership()

    def observed(self, began: datetime, served: Mapping[Entry, Served]) -> None:
        by_server = {entry.server: found for entry, found in served.items()}
        self._round = (
            Round.of(began, by_server, self._bundles.values(), self._targets, self._round) or self._round
        )

    def mark(self, address: Address, *, unreadable: Fault | None, unwritable: Fault | None) -> None:
        if address in self._targets:
            self._targets[address] = replace(
                self._targets[address], unreadable=unreadable, unwritable=unwritable
            )
        elif address in self._bundles:
            self._bundles[address] = replace(
                self._bundles[address], unreadable=unreadable, unwritable=unwritable
            )
        else:
            self._signer = replace(self._signer, unreadable=unreadable, unwritable=unwritable)

    def took(self, address: Address, step: Step, now: datetime, written: Object | None = None) -> None:
        snapshot = self.snapshot
        result = replace(snapshot[address], item=written) if written else snapshot[address]
        self._contests[address] = snapshot.contest(address).after(step, result.version, now)

    def name_writer(self, address: Address, writer: str) -> None:
        self._contests[address] = replace(self.snapshot.contest(address), writer=writer)

    def rotation_was_held_up(self, now: datetime) -> None:
        """Time that is lost to a fault of another kind does not make a rotation overdue."""
        self._staged_since = now

    def _saw_target(self, address: Address, item: Object | None, now: datetime) -> None:
        before = self._targets[address]
        self._targets[address] = after = before.seeing(item, now)
        if after.leaf_since != before.leaf_since:
            self.servers_changed_at = now

    def _saw_bundle(self, address: Address, item: Object | None, now: datetime) -> None:
        before = self._bundles[address]
        self._bundles[address] = after = before.seeing(item, now)
        if {entry.server for entry in after.covered} != {entry.server for entry in before.covered}:
            self.servers_changed_at = now

    def _saw_signer(self, item: Object | None, now: datetime) -> None:
        self._signer = SignerObject.of(item, is_external=self.definition.is_external)
        content = self._signer.content
        if not isinstance(content, Fault):
            self.distrusted |= content.distrusted
        staged = content.staged if isinstance(content, CaState) else None
        if staged != self._staged:
            self._staged, self._staged_since = staged, now
        if isinstance(content, CaState) and content.current != self._signing:
            self._signing, self._signing_since = content.current, now

    def _review_ownership(self) -> None:
        for place in self.definition.doubted:
            bundle, fault = self._bundles[Address.of(place)], None
            if bundle.item and isinstance(place, Reference):
                fault = why_anothers(self.definition, self._signer, place.entries(bundle.item))
            if fault != bundle.anothers:
                self._bundles[Address.of(place)] = replace(bundle, anothers=fault)
