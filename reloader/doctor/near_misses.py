"""The Secrets that a mistyped label or name was probably meant for."""

import re
from collections.abc import Iterable, Mapping
from difflib import SequenceMatcher

from reloader.kube.resources import Object, Query

_SHOWN = 5
_ALIKE = 0.6


def near_misses(query: Query, secrets: Iterable[Object]) -> list[str]:
    """The nearest first, each with the labels in which it differs."""
    wanted = dict(re.findall(r"([\w./-]+)\s*==?\s*([\w.-]*)", query.labels))
    scored = []
    for secret in secrets:
        name, labels = secret["metadata"]["name"], secret["metadata"].get("labels") or {}
        if not wanted:
            scored.append((_likeness(query.fields.partition("=")[2], name), name))
            continue
        nearest = [_nearest(key, value, labels) for key, value in wanted.items()]
        differences = ", ".join(label for likeness, label in nearest if likeness < 1)
        scored.append((sum(likeness for likeness, _ in nearest) / len(nearest), f"{name} ({differences})"))
    return [text for likeness, text in sorted(scored, reverse=True)[:_SHOWN] if likeness >= _ALIKE]


def _nearest(key: str, value: str, labels: Mapping[str, str]) -> tuple[float, str]:
    """The key may be what is mistyped."""
    likeness, found = max(((_likeness(key, each), each) for each in labels), default=(0, ""))
    if likeness < 0.75:
        return 0, f"no {key} label"
    return likeness * _likeness(value, labels[found]), f"{found}={labels[found]}"


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, one, other).ratio()
