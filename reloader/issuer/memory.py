"""What one process knows of one definition: the objects as last read, and what it has seen happen."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from reloader.errors import Fault, interpreting
from reloader.issuer.config.definitions import Definition, ObjectKey
from reloader.issuer.plan import aim
from reloader.issuer.rules.cluster_objects import BundleObject, CaKeyIndex, SignerObject, TargetObject
from reloader.issuer.rules.limiter import Repairs, altered_fields
from reloader.issuer.rules.replicas import Round
from reloader.issuer.rules.snapshot import Origin, Search, Snapshot
from reloader.issuer.rules.step import Blocked, Step, Wait
from reloader.issuer.stored.ca_state import CaState, ManagedCa
from reloader.issuer.stored.records import PreviousConfig
from reloader.kube.cabundles import Entry, Reference
from reloader.kube.resources import Object
from reloader.webhooks.served import Served

#: A program that embeds the issuer can keep it away from an `inject` object, by returning that object's step.
Screen = Callable[[Reference, Object | None, SignerObject], Wait | Blocked | None]


class Memory:
    def __init__(
        self,
        definition: Definition,
        identity: str,
        origin: Origin = Origin.START,
        distrusted: frozenset[str] = frozenset(),
        screen: Screen | None = None,
    ) -> None:
        """`distrusted` has the fingerprints that this process saw distrusted under an earlier config."""
        self.definition, self._identity, self.distrusted = definition, identity, distrusted
        self._origin, self._screen = origin, screen
        #: These are as in `Snapshot`. `Agenda.set_time` keeps them current.
        self.now, self.lead, self.drift = datetime.fromtimestamp(0, UTC), timedelta(0), timedelta(0)
        self.search = Search()
        #: When a target last got another leaf.
        self.leaf_changed_at: datetime | None = None
        self._signer = SignerObject.of(None, is_external=definition.is_external)
        self._bundles = {ObjectKey.of(place): BundleObject(place, definition) for place in definition.places}
        self._targets = {ObjectKey.of(target.secret): TargetObject(target) for target in definition.targets}
        self._ca_keys = CaKeyIndex()
        self._callers: dict[ObjectKey, BundleObject] = {}
        self._repairs: dict[ObjectKey, Repairs] = {}
        self._earlier_changes: dict[ObjectKey, PreviousConfig] = {}
        self._newest: ManagedCa | None = None
        self._ca_changed_at: datetime | None = None
        self._round: Round | None = None

    @property
    def snapshot(self) -> Snapshot:
        """A snapshot shares our mappings, so that it is cheap. It is valid only until the next change."""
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
            earlier_changes=self._earlier_changes,
            search=self.search,
            round=self._round,
        )

    @property
    def hosts(self) -> set[str]:
        """The callers of these hosts matter: those in the config, and those in the present leaves."""
        leaves = filter(None, (target.leaf for target in self._targets.values()))
        return {*self.definition.servers, *(host.lower() for leaf in leaves for host in leaf.hosts)}

    def saw(self, address: ObjectKey, item: Object | None) -> None:
        """Every version counts, even one that is repaired before it is planned. Raises ReloaderError."""
        if not self.snapshot[address].was_read and (record := PreviousConfig.read(item)):
            self._earlier_changes[address] = record
        with interpreting("it"):
            if address in self._targets:
                self._saw_target(address, item)
            elif address in self._bundles:
                self._bundles[address] = self._bundles[address].after_reading(item, self.now, self.drift)
            else:
                self._saw_signer(item)
            if address not in self._targets:
                self._apply_the_screen()

    def saw_caller(self, reference: Reference, item: Object | Fault | None) -> None:
        """`item` is a fault if the caller cannot be read. Raises ReloaderError."""
        address = ObjectKey.of(reference)
        known = self._callers.get(address) or BundleObject(reference, self.definition)
        if isinstance(item, Fault):
            self._callers[address] = replace(known, unreadable=item)
        else:
            with interpreting(reference):
                self._callers[address] = known.after_reading(item, self.now, self.drift)

    def forget_caller(self, reference: Reference) -> None:
        self._callers.pop(ObjectKey.of(reference), None)

    def observed(self, began: datetime, served: Mapping[Entry, Served]) -> None:
        self._round = Round.of(began, served, self.definition, self._targets, self._round)

    def set_faults(self, address: ObjectKey, *, unreadable: Fault | None, unwritable: Fault | None) -> None:
        found = replace(self.snapshot[address], unreadable=unreadable, unwritable=unwritable)
        if isinstance(found, TargetObject):
            self._targets[address] = found
        elif isinstance(found, BundleObject):
            self._bundles[address] = found
        elif isinstance(found, SignerObject):
            self._signer = found

    def took(
        self, address: ObjectKey, step: Step, written: tuple[Object | None, Object, Object] | None = None
    ) -> None:
        """Tell the limiter of a step. `written` is the object before a write, as sent, and as stored."""
        snapshot, repairs = self.snapshot, self._repairs.get(address) or Repairs()
        found = replace(snapshot[address], item=written[2], unreadable=None) if written else snapshot[address]
        altered = tuple(altered_fields(*written)) if written else ()
        self._repairs[address] = repairs.after(step, aim(snapshot, address), found.version, self.now, altered)

    def name_writer(self, address: ObjectKey, writer: str) -> None:
        self._repairs[address] = replace(self._repairs[address], writer=writer)

    def _saw_target(self, address: ObjectKey, item: Object | None) -> None:
        before = self._targets[address]
        self._targets[address] = after = before.after_reading(item, self.now, self.drift)
        self._ca_keys.update(before, after, self.now - self.drift)
        if after.leaf_since != before.leaf_since:
            self.leaf_changed_at = self.now

    def _saw_signer(self, item: Object | None) -> None:
        self._signer = replace(SignerObject.of(item, is_external=self.definition.is_external), was_read=True)
        content = self._signer.content
        if not isinstance(content, Fault):
            self.distrusted |= (content if isinstance(content, CaState) else content.history).distrusted
        newest = content.newest if isinstance(content, CaState) else self._newest
        if self._ca_changed_at is None or self._newest not in (None, newest):
            self._ca_changed_at = self.now - self.drift
        self._newest = newest

    def _apply_the_screen(self) -> None:
        for address, bundle in self._bundles.items():
            if self._screen and isinstance(bundle.place, Reference):
                step = self._screen(bundle.place, bundle.item, self._signer)
                if step != bundle.screened:
                    self._bundles[address] = replace(bundle, screened=step)
