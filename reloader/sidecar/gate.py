"""Gather the caBundles for the trust gate, and remember when each CA first appeared."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import partial

from reloader.kube.cabundles import Reference
from reloader.kube.client import Client
from reloader.kube.view import View
from reloader.pki.pem import read_ca_bundle
from reloader.sidecar.settings import Settings
from reloader.sidecar.trust import LONG_AGO, Bundle, Trust


class Gate:
    def __init__(self, client: Client, settings: Settings, on_change: Callable[[], object]) -> None:
        self._settle = settings.settle
        self._on_change = on_change
        self._bundles: dict[Reference, list[Bundle]] = {}
        self.views: Mapping[Reference, View] = {
            reference: View(
                client,
                reference.query,
                partial(self._update, reference),
                settings.sync_period,
                watch=settings.watch,
            )
            for reference in settings.trust
        }

    def trust(self) -> Trust:
        """What a failed list left behind is not used: it could hold a leaf for ever."""
        bundles: list[Bundle] = []
        unreadable = []
        for reference, view in self.views.items():
            if view.error or not view.synced:
                unreadable.append(f"{reference} cannot be read: {view.error or 'no answer yet'}")
            else:
                bundles += self._bundles[reference]
        return Trust(bundles, unreadable)

    def _update(self, reference: Reference, _key: str | None) -> None:
        if (view := self.views[reference]).synced:
            self._bundles[reference] = self._read(reference, view, datetime.now(UTC))
        self._on_change()

    def _read(self, reference: Reference, view: View, now: datetime) -> list[Bundle]:
        # A CA that was there when we started has no age that we know of, and counts at once.
        known = self._bundles.get(reference)
        new_at = LONG_AGO if known is None else now + self._settle
        bundles = []
        for entry in reference.entries(view.only) if view.only else []:
            earlier = [each.settled_at for each in known or [] if each.host == entry.host]
            settled_at = {
                ca: min(new_at, max((each.get(ca, new_at) for each in earlier), default=new_at))
                for ca in read_ca_bundle(entry.ca_bundle)
            }
            bundles.append(Bundle(str(reference), entry.host, settled_at))
        return bundles
