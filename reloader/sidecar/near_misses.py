"""The Secrets that a mistyped label or name was probably meant for."""

import re
from collections.abc import Mapping
from contextlib import suppress

from reloader.errors import Fault, Reason, ReloaderError
from reloader.kube.client import Client
from reloader.kube.resources import SECRETS, Query

_SHOWN = 5
_ALIKE = 0.6


def no_match(query: Query, near: list[str]) -> Fault:
    cause = f"there are no {query}" + (f". These nearly match: {', '.join(near)}" if near else "")
    return Fault(Reason.NO_MATCH, cause, "check the labels, the name and the namespace")


async def near_misses(client: Client, query: Query) -> list[str]:
    """Return the nearest first, each with the labels in which it differs. RBAC may hide them all."""
    best: list[tuple[float, str]] = []
    with suppress(ReloaderError):
        async for page in client.pages(Query(SECRETS, query.namespace), metadata_only=True):
            metadata = [secret["metadata"] for secret in page.items]
            best += [_score(query, each["name"], each.get("labels") or {}) for each in metadata]
            best = sorted(best, reverse=True)[:_SHOWN]
    return [text for likeness, text in best if likeness >= _ALIKE]


def _score(query: Query, name: str, labels: Mapping[str, str]) -> tuple[float, str]:
    wanted = dict(re.findall(r"([\w./-]+)\s*==?\s*([\w.-]*)", query.labels))
    if not wanted:
        return _likeness(query.name or "", name), name
    nearest = [_nearest(key, value, labels) for key, value in wanted.items()]
    differences = ", ".join(label for likeness, label in nearest if likeness < 1)
    return sum(likeness for likeness, _ in nearest) / len(nearest), f"{name} ({differences})"


def _nearest(key: str, value: str, labels: Mapping[str, str]) -> tuple[float, str]:
    """Return the label that is most like the wanted one, whose key may be mistyped too."""
    likeness, found = max(((_likeness(key, each), each) for each in labels), default=(0, ""))
    if likeness < 0.75:
        return 0, f"no {key} label"
    return likeness * _likeness(value, labels[found]), f"{found}={labels[found]}"


def _likeness(one: str, other: str) -> float:
    from difflib import SequenceMatcher  # A sidecar that finds its Secret never needs this.

    return SequenceMatcher(None, one, other).ratio()
