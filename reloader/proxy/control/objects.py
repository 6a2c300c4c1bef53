"""The objects that the proxy's controller reads, each followed from when it is first asked for."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from reloader.errors import Reason, ReloaderError
from reloader.kube.named import NamedObject
from reloader.kube.resources import Object, Query, Resource
from reloader.kube.watches import Watches


class NotSeenYet(Exception):
    """An object's state is on its way. This is no fault: `on_change` is called when it arrives."""


@contextmanager
def ignoring_lost_race(*reasons: Reason) -> Iterator[None]:
    """Raise NotSeenYet for a write that failed because another replica was quicker."""
    try:
        yield
    except ReloaderError as error:
        if error.reason in reasons:
            raise NotSeenYet from error
        raise


class Objects:
    def __init__(self, watches: Watches, namespace: str, on_change: Callable[[], object]) -> None:
        self._watches, self._namespace, self._on_change = watches, namespace, on_change
        self._followed: dict[tuple[Resource, str], NamedObject] = {}

    def get(self, resource: Resource, name: str) -> Object | None:
        """Return the object, or None if it does not exist. This raises until a list has succeeded."""
        if (named := self._followed.get((resource, name))) is None:
            query = Query.named(resource, name, self._namespace)
            named = self._followed[resource, name] = self._watches.follow(query, self._on_change)
        if not named.tried.is_set():
            raise NotSeenYet
        if named.error and not named.synced:
            raise named.error
        return named.item

    def keep_only(self, resource: Resource, names: Collection[str | None]) -> None:
        """Stop following the other objects of this resource."""
        for kind, name in list(self._followed):
            if kind == resource and name not in names:
                self._watches.drop(self._followed.pop((kind, name)))
