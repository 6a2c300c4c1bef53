"""What one process knows of one definition: the objects as last read, and what it has seen happen. Pure."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from reloader.errors import Fault, interpreting
from reloader.issuer.config.definitions import Address, Definition
from reloader.issuer.plan import aim
from reloader.issuer.rules.limiter import Repairs, altered_fields
from reloader.issuer.rules.names import hosts_in
from reloader.issuer.rules.objects import BundleObject, SignerObject
from reloader.issuer.rules.ownership import why_anothers
from reloader.issuer.rules.replicas import Round
from reloader.issuer.rules.snapshot import Origin, Search, Snapshot
from reloader.issuer.rules.step import Step
from reloader.issuer.rules.target_object import CaKeys, TargetObject
from reloader.issuer.stored.ca_state import CaState, ManagedCa
from reloader.issuer.stored.predecessor import Predecessor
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
        #: As in `Snapshot`. Whoever drives the agenda keeps them current.
        self.now, self.lead, self.drift = datetime.fromtimestamp(0, UTC), timedelta(0), timedelta(0)
        self.search = Search()
        #: When a target last got another leaf.
        self.leaf_changed_at: datetime | None = None
        self._signer = SignerObject.of(None, is_external=definition.is_external)
        self._bundles = {Address.of(place): BundleObject(place, definition) for place in definition.places}
        self._targets = {Address.of(target.secret): TargetObject(target) for target in definition.targets}
        self._ca_keys = CaKeys()
        self._callers: dict[Address, BundleObject] = {}
        self._repairs: dict[Address, Repairs] = {}
        self._first_records: dict[Address, Predecessor] = {}
        self._newest: ManagedCa | None = None
        self._ca_changed_at: datetime | None = None
        self._round: Round | None = None

    @property
    def snapshot(self) -> Snapshot:
        """It shares our mappings, so that it costs nothing for each target. Use it before the next change."""
        return Snapshot(
            definition=self.definition,
            identity=self._identity,
            origin=self._origin,
            now=self.now,
            lead=self.lead,
            drift=self.drift,
            signer=self._signer,
            bundles=self._bundles,
            targets=self._targets,
            ca_keys=self._ca_keys,
            callers=self._callers,
            distrusted=self.distrusted,
            ca_changed_at=self._ca_changed_at,
            repairs=self._repairs,
            first_records=self._first_records,
            search=self.search,
            round=self._round,
        )

    @property
    def hosts(self) -> set[str]:
        """The names whose callers matter: the config's, and those in the present leaves."""
        leaves = filter(None, (present.leaf for present in self._targets.values()))
        return {*self.definition.servers, *(host.lower() for leaf in leaves for host in hosts_in(leaf))}

    def saw(self, address: Address, item: Object | None) -> None:
        """Every version counts, even one that is repaired before it is planned. Raises ReloaderError."""
        if not self.snapshot[address].was_read and (record := Predecessor.read(item)):
            self._first_records[address] = record
        with interpreting("it"):
            if address in self._targets:
                self._saw_target(address, item)
            elif address in self._bundles:
                self._bundles[address] = self._bundles[address].seeing(item, self.now, self.drift)
            else:
                self._saw_signer(item)
            if address not in self._targets:
                self._review_ownership()

    def saw_caller(self, reference: Reference, item: Object | Fault | None) -> None:
        """A fault is why it cannot be read. Raises ReloaderError."""
        address = Address.of(reference)
        known = self._callers.get(address) or BundleObject(reference, self.definition)
        if isinstance(item, Fault):
            self._callers[address] = replace(known, unreadable=item)
        else:
            with interpreting(reference):
                self._callers[address] = known.seeing(item, self.now, self.drift)

    def forget_caller(self, reference: Reference) -> None:
        self._callers.pop(Address.of(reference), None)

    def observed(self, began: datetime, served: Mapping[Entry, Served]) -> None:
        self._round = Round.of(began, served, self.definition, self._targets, self._round)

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

    def took(
        self, address: Address, step: Step, written: tuple[Object | None, Object, Object] | None = None
    ) -> None:
        """For a write, `written` is the object as it was before, as it was sent, and as it was stored."""
        snapshot, repairs = self.snapshot, self._repairs.get(address) or Repairs()
        result = (
            replace(snapshot[address], item=written[2], unreadable=None) if written else snapshot[address]
        )
        altered = tuple(altered_fields(*written)) if written else ()
        self._repairs[address] = repairs.after(
            step, aim(snapshot, address), result.version, self.now, altered
        )

    def name_writer(self, address: Address, writer: str) -> None:
        self._repairs[address] = replace(self._repairs[address], writer=writer)

    def _saw_target(self, address: Address, item: Object | None) -> None:
        before = self._targets[address]
        self._targets[address] = after = before.seeing(item, self.now, self.drift)
        self._ca_keys.update(before, after, self.now - self.drift)
        if after.leaf_since != before.leaf_since:
            self.leaf_changed_at = self.now

    def _saw_signer(self, item: Object | None) -> None:
        self._signer = replace(SignerObject.of(item, is_external=self.definition.is_external), was_read=True)
        content = self._signer.content
        if not isinstance(content, Fault):
            self.distrusted |= content.distrusted
        newest = content.newest if isinstance(content, CaState) else self._newest
        if self._ca_changed_at is None or self._newest not in (None, newest):
            self._ca_changed_at = self.now - self.drift
        self._newest = newest

    def _review_ownership(self) -> None:
        for place in self.definition.doubted:
            bundle, fault = self._bundles[Address.of(place)], None
            if bundle.item and isinstance(place, Reference):
                fault = why_anothers(self.definition, self._signer, place.entries(bundle.item))
            if fault != bundle.anothers:
                self._bundles[Address.of(place)] = replace(bundle, anothers=fault)
