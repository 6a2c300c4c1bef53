"""Watch the objects that hold the gate's caBundles."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from reloader.errors import Reason, ReloaderError, interpreting
from reloader.kube.cabundles import CRDS, Reference, entries_query
from reloader.kube.client import Client
from reloader.kube.resources import Resource, unchanged_since
from reloader.kube.view import View
from reloader.sidecar.known_bundles import KnownBundles, not_found
from reloader.sidecar.settings import Settings
from reloader.tasks import Background
from reloader.webhooks.callers import Caller

#: Above this many callers of one kind, one watch of that kind serves them all.
MOST_WATCHED_BY_NAME = 8

#: A kind, and the name of one object or None for all.
_Scope = tuple[Resource, str | None]


class BundleWatches:
    """Keeps `known` current for each object, and calls `on_change` when that changes."""

    def __init__(
        self, client: Client, settings: Settings, secrets: Sequence[View], on_change: Callable[[], object]
    ) -> None:
        self._client, self._settings = client, settings
        self._secrets = secrets
        self._on_change = on_change
        self._views: dict[_Scope, View] = {}
        self._views_changed = asyncio.Event()
        self.known = {reference: KnownBundles(str(reference)) for reference in settings.trust.objects}
        self._choose_views()

    @property
    def views(self) -> Collection[View]:
        return self._views.values()

    def add(self, reference: Reference, caller: Caller) -> None:
        """Follow an object that a search has found. Until its view answers, the search's copy stands."""
        unread = KnownBundles(str(reference), is_found=True)
        self.known[reference] = self._saw(unread, caller, datetime.now(UTC))
        self._choose_views()

    def remove(self, reference: Reference) -> None:
        del self.known[reference]
        self._choose_views()

    async def run(self) -> None:
        running: dict[View, asyncio.Task[None]] = {}
        async with Background() as jobs:
            while True:
                self._views_changed.clear()
                for view in running.keys() - self.views:
                    jobs.stop(running.pop(view))
                running |= {view: jobs.start(view.run) for view in self.views if view not in running}
                await self._views_changed.wait()

    async def first_answers(self) -> None:
        """Wait for each listed object's first list. What a 403 means depends on the Secrets' first list."""
        for scope, view in list(self._views.items()):
            await view.tried.wait()
            if _is_forbidden(view):
                for secrets in self._secrets:
                    await secrets.tried.wait()
                self._update(scope, None)

    def _choose_views(self) -> None:
        # Listed objects are always watched by name, so that RBAC can grant them by name.
        counts = Counter(each.resource for each in self.known if self._settings.trust.is_auto)
        scopes = [
            (each.resource, each.name if counts[each.resource] <= MOST_WATCHED_BY_NAME else None)
            for each in self.known
        ]
        self._views = {
            scope: self._views.get(scope) or self._new_view(scope) for scope in dict.fromkeys(scopes)
        }
        self._views_changed.set()

    def _new_view(self, scope: _Scope) -> View:
        return View(
            self._client,
            entries_query(*scope),
            partial(self._update, scope),
            self._settings.sync_period,
            watch=self._settings.watch,
            resumes=scope == (CRDS, None),
        )

    def _update(self, scope: _Scope, changed: str | None) -> None:
        """Take a view's answer for the object that `changed`, or for all of its objects."""
        view, now = self._views.get(scope), datetime.now(UTC)
        if view is None or (_is_forbidden(view) and not all(each.tried.is_set() for each in self._secrets)):
            return
        kind, name = scope[0], scope[1] or changed
        for reference, before in list(self.known.items()):
            if reference.resource == kind and name in (None, reference.name):
                self.known[reference] = after = self._with_answer(reference, before, view, now)
                if after != before:
                    self._on_change()

    def _with_answer(
        self, reference: Reference, known: KnownBundles, view: View, now: datetime
    ) -> KnownBundles:
        if view.error:
            fault = view.error.fault.about(f"{reference} cannot be read")
        elif (item := view.items.get(reference.name)) is None:
            fault = not_found(reference)
        else:
            try:
                with interpreting(reference):
                    caller = Caller(tuple(reference.entries(item)), unchanged_since(item))
                    return self._saw(known, caller, now)
            except ReloaderError as error:
                fault = error.fault
        can_read_secrets = any(secrets.synced and not secrets.error for secrets in self._secrets)
        return known.failed(fault, now, can_read_secrets=can_read_secrets)

    def _saw(self, known: KnownBundles, caller: Caller, now: datetime) -> KnownBundles:
        # A CA that we have not seen before is at least as old as the object's last change.
        changed, server_now, settle = caller.unchanged_since, self._client.clock.now(), self._settings.settle
        age = server_now - changed if changed and server_now else timedelta(0)
        return known.saw(caller.entries, now, now + settle - min(max(age, timedelta(0)), settle))


def _is_forbidden(view: View) -> bool:
    return view.error is not None and view.error.reason is Reason.FORBIDDEN
