"""Follow many objects by name, with one watch for a kind and namespace where that is allowed and pays."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from reloader.errors import Reason, ReloaderError
from reloader.kube.cabundles import CRDS
from reloader.kube.client import Client, Listing
from reloader.kube.failures import ApiError
from reloader.kube.named import NamedObject
from reloader.kube.resources import Object, Query, Resource, key_of
from reloader.kube.view import GRACE_SECONDS, Observer, Turns, View
from reloader.tasks import Background

log = logging.getLogger(__name__)

#: Up to this many objects of one kind and namespace have a watch each.
MOST_WATCHED_BY_NAME = 8
#: A shared view downloads the unrelated objects too, so it may list only this many for each that is followed.
MOST_LISTED_FOR_EACH = 5


class Watches:
    """This keeps each followed object current while `run` runs. Rights by name are always enough."""

    def __init__(
        self,
        client: Client,
        period: timedelta,
        *,
        observer: Observer | None = None,
        turns: Turns | None = None,
        shared_query: Callable[[Resource], Query] | None = None,
    ) -> None:
        """A shared view keeps only the followed objects, so it lists again when one is added.

        Where that costs too much, the `keep` of a `shared_query` can say what to keep. Such a view is used
        however large the kind is, and it first reports an added object at its next change or the next list.
        """
        self._client, self._shared_query = client, shared_query
        self._jobs = Background()
        new_view = partial(View, client, period=period, observer=observer, turns=turns)
        self._new_group = partial(_Group, client, period, new_view, self._jobs)
        self._groups: dict[Query, _Group] = {}
        self._changed = asyncio.Event()

    def follow(
        self,
        query: Query,
        on_change: Callable[[], object],
        *,
        watch: bool = True,
        watch_when: asyncio.Event | None = None,
    ) -> NamedObject:
        """Follow the object that `query` names. A shared view may watch it whatever the options say."""
        named, scope = NamedObject(self._client, query, on_change), _scope(query)
        if scope not in self._groups:
            self._groups[scope] = self._new_group(
                self._shared_query(query.resource) if self._shared_query else scope
            )
        self._groups[scope].add(named, _Options(watch, watch_when))
        self._changed.set()
        return named

    def drop(self, named: NamedObject) -> None:
        self._groups[_scope(named.query)].remove(named)
        self._changed.set()

    async def refresh(self) -> None:
        """List every object now, as `View.refresh` does."""
        await asyncio.gather(*(view.refresh() for group in self._groups.values() for view in group.views))

    async def run(self) -> None:
        async with self._jobs:
            while True:
                await self._changed.wait()
                self._changed.clear()
                for group in self._groups.values():
                    group.start_views()


def _scope(query: Query) -> Query:
    return replace(query, fields="", name=None)


class _Options(NamedTuple):
    """These are the options of a member's own view."""

    watch: bool
    watch_when: asyncio.Event | None


class _Group:
    """The followed objects of one kind and namespace. They have a view each, or share one."""

    def __init__(
        self, client: Client, period: timedelta, new_view: Callable[..., View], jobs: Background, scope: Query
    ) -> None:
        self._client, self._period, self._new_view, self._jobs = client, period, new_view, jobs
        self._scope = scope
        self._members: dict[NamedObject, _Options] = {}
        self._by_key: dict[str, list[NamedObject]] = {}
        #: Whether the shared view may have discarded an object that is now a member.
        self._must_list = False
        self._own_views: dict[NamedObject, tuple[View, asyncio.Task[None]]] = {}
        self._shared_view: View | None = None
        self._sharing: asyncio.Task[None] | None = None
        self._was_refused = False

    @property
    def views(self) -> list[View]:
        return [view for view, _ in self._own_views.values()] or list(filter(None, [self._shared_view]))

    @property
    def _wants_a_watch(self) -> bool:
        return any(options.watch for options in self._members.values())

    def add(self, named: NamedObject, options: _Options) -> None:
        self._members[named] = options
        self._by_key.setdefault(named.key, []).append(named)
        self._must_list = self._scope.keep is None

    def remove(self, named: NamedObject) -> None:
        del self._members[named]
        self._by_key[named.key].remove(named)
        if not self._by_key[named.key]:
            del self._by_key[named.key]
        if named in self._own_views:
            self._jobs.stop(self._own_views.pop(named)[1])

    def start_views(self) -> None:
        """Start and stop views to suit the present members."""
        are_few = len(self._members) <= MOST_WATCHED_BY_NAME
        if self._sharing and (are_few or self._must_list):
            self._jobs.stop(self._sharing)
            self._sharing = self._shared_view = None
        self._must_list = False
        if are_few or (self._sharing and self._was_refused):
            self._start_own_views()
        elif not self._sharing:
            self._sharing = self._jobs.start(self._share)

    def _start_own_views(self) -> None:
        for named, options in self._members.items():
            if named not in self._own_views:
                view = self._new_view(
                    named.query, partial(self._own_view_changed, named), **options._asdict()
                )
                self._own_views[named] = view, self._jobs.start(view.run)

    def _own_view_changed(self, named: NamedObject, _key: str | None) -> None:
        if named in self._own_views:
            named.copy_from(self._own_views[named][0])

    async def _share(self) -> None:
        """Run the shared view. While it is refused, use a view for each name, and ask ever less often."""
        pause = 1.0
        while True:
            self._shared_view = self._new_view(
                replace(self._scope, keep=self._scope.keep or self._if_followed),
                self._shared_view_changed,
                watch=self._wants_a_watch,
                resumes=self._scope.resource == CRDS,
                before_list=self._check_sharing,
                gives_up_on=(Reason.FORBIDDEN, Reason.TOO_LARGE, Reason.NOT_UNDERSTOOD),
            )
            try:
                await self._shared_view.run()
            except ReloaderError as error:
                if not self._was_refused:
                    pause = 1.0
                    log.info("following the %s by name (%s)", self._scope, error.reason)
            self._shared_view, self._was_refused = None, True
            self._start_own_views()
            await asyncio.sleep(pause)
            pause = min(2 * pause, self._period.total_seconds())

    async def _check_sharing(self) -> None:
        """Raise ReloaderError if a shared view cannot work, or would list too many unrelated objects."""
        member = next(iter(self._members), None)
        if member and self._scope.keep is None:
            try:
                await self._check_size()
            except ApiError as error:
                if error.status != HTTPStatus.INTERNAL_SERVER_ERROR:
                    raise
                # One Secret that cannot be decrypted fails every list of its namespace, but no list by name.
                await self._client.list(member.query)
                raise ReloaderError(Reason.NOT_UNDERSTOOD, error.cause) from None
        if self._was_refused and self._wants_a_watch:
            # The right to list does not prove the right to watch, and the members have watches that work.
            async with self._metadata(page_size=1) as pages:
                watch = self._client.watch(self._scope, (await anext(pages)).version, 1)
            with suppress(TimeoutError):
                async with asyncio.timeout(1 + GRACE_SECONDS), aclosing(watch) as events:
                    await anext(events, None)

    async def _check_size(self) -> None:
        most, count = len(self._members) * MOST_LISTED_FOR_EACH, 0
        async with self._metadata(page_size=most + 1) as pages:
            async for page in pages:
                count += len(page.items)
                if count > most:
                    raise ReloaderError(Reason.TOO_LARGE, f"there are over {most} {self._scope}")

    def _metadata(self, page_size: int) -> AbstractAsyncContextManager[AsyncIterator[Listing]]:
        query = replace(self._scope, page_size=page_size, keep=None)
        return aclosing(self._client.pages(query, metadata_only=True))

    def _if_followed(self, item: Object) -> Object | None:
        return item if key_of(item) in self._by_key else None

    def _shared_view_changed(self, key: str | None) -> None:
        view = self._shared_view
        if view is None or (self._must_list and key is None):
            return
        if not view.error:
            self._was_refused = False
            for _, task in self._own_views.values():
                self._jobs.stop(task)
            self._own_views.clear()
        for named in list(self._by_key.get(key, ()) if key else self._members):
            if named not in self._own_views:
                named.copy_from(view)
