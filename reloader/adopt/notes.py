"""What the config's comments are made of."""

from collections.abc import Iterable
from dataclasses import dataclass

_MOST_LISTED = 5


@dataclass(frozen=True)
class Note:
    text: str
    #: Lines of shell.
    commands: tuple[str, ...] = ()


def merged(notes: Iterable[Note]) -> tuple[Note, ...]:
    """Each text once, with the commands of all that have it."""
    commands: dict[str, dict[str, None]] = {}
    for note in notes:
        commands.setdefault(note.text, {}).update(dict.fromkeys(note.commands))
    return tuple(Note(text, tuple(each)) for text, each in commands.items())


def listed(names: Iterable[object]) -> str:
    texts = list(dict.fromkeys(map(str, names)))
    more = len(texts) - _MOST_LISTED
    return ", ".join(texts[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
