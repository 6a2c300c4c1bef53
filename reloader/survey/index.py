"""A cluster's webhooks by the server that they call. One server can have thousands."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from reloader.kube.cabundles import Entry, Reference
from reloader.survey.webhooks import Webhook

_T = TypeVar("_T")


class Index:
    def __init__(self, webhooks: Iterable[Webhook] = (), *, is_complete: bool = False) -> None:
        #: Whether all four kinds were listed.
        self.is_complete = is_complete
        self.objects: set[Reference] = set()
        self.by_host: dict[str, list[Webhook]] = defaultdict(list)
        self._alike: dict[Hashable, list[Webhook]] = defaultdict(list)
        self._results: dict[Hashable, Any] = {}
        for webhook in {one.key: one for one in webhooks}.values():
            self.objects.add(webhook.reference)
            self.by_host[webhook.entry.host].append(webhook)
            self._alike[likeness(webhook.entry)].append(webhook)

    def alike(self, entry: Entry) -> list[Webhook]:
        """Return the webhooks that call the same port with the same caBundle, and so have the same faults."""
        return self._alike[likeness(entry)]

    def once(self, key: Hashable, work: Callable[[], _T]) -> _T:
        """Work that goes through all of a server's webhooks is done for the first, and shared."""
        if key not in self._results:
            self._results[key] = work()
        result: _T = self._results[key]
        return result


def likeness(entry: Entry) -> Hashable:
    return entry.host, entry.port, entry.ca_bundle, entry.is_verified, entry.service
