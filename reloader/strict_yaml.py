"""Read a YAML config that a person wrote. A fault is named by its line, or by the path of its key.

Scalars stay text, and a key that is unknown or repeated is refused.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import yaml
from yaml.composer import Composer
from yaml.constructor import SafeConstructor

from reloader.errors import ConfigError, InvalidValue
from reloader.spelling import nearest

MAX_DEPTH = 32
MAX_KEYS = 100

_SYNTAX_REMEDY = "check its quotes and brackets, and indent with spaces, not tabs"
#: What pasting from a web page or a chat leaves in a file, and the remedy if it then fails to parse.
_PASTED = {
    b"```": "remove the ``` lines around it",
    "\N{NO-BREAK SPACE}".encode(): "replace the file's no-break spaces (U+00A0) with plain ones",
}

_T = TypeVar("_T")


@dataclass(frozen=True)
class Node:
    """A dict, a list, a str or None, and the path that leads to it. Its methods raise ConfigError."""

    value: object
    path: str = ""

    def error(self, cause: str, remedy: str) -> ConfigError:
        return ConfigError(f"{self.path or 'the file'}: {cause}", remedy)

    def mapping(self, *keys: str, optional: bool = False) -> dict[str, "Node"]:
        """Return a node for each of `keys`, present or not, and refuse any other key."""
        value = {} if optional and self.value is None else self.value
        if not isinstance(value, dict):
            raise self.error("must be a mapping", f"give it keys from: {', '.join(keys)}")
        prefix = f"{self.path}." if self.path else ""
        for key in (str(key)[:80] for key in value if key not in keys):
            meant = nearest(key, keys)
            remedy = f"the nearest is {meant}" if meant else f"use {', '.join(keys)}"
            raise ConfigError(f"{prefix}{key}: is not a setting", remedy)
        return {key: Node(value.get(key), prefix + key) for key in keys}

    def items(self, limit: int) -> list["Node"]:
        if self.value is None:
            return []
        if not isinstance(self.value, list):
            raise self.error("must be a list", "write it like [one, two]")
        if len(self.value) > limit:
            raise self.error(f"has {len(self.value)} items", f"keep to {limit}")
        return [Node(each, f"{self.path}[{index}]") for index, each in enumerate(self.value)]

    def required(self, parse: Callable[[str], _T]) -> _T:
        """Parse a single value. `parse` refuses it by raising InvalidValue."""
        if self.value is None:
            raise self.error("is missing", "add it")
        if not isinstance(self.value, str):
            raise self.error("must be a single value", "write one, in quotes if it has brackets or colons")
        try:
            return parse(self.value.strip())
        except InvalidValue as error:
            raise self.error(error.cause, error.remedy) from None

    def optional(self, parse: Callable[[str], _T]) -> _T | None:
        return None if self.value is None else self.required(parse)

    def get(self, parse: Callable[[str], _T], default: _T) -> _T:
        return default if self.value is None else self.required(parse)


def load(text: bytes) -> Node:
    """Read the one document that is not empty. The caller limits the size. Raises ConfigError."""
    try:
        return Node(_only_document(_LibyamlLoader(text)))
    except (yaml.YAMLError, RecursionError) as error:
        # The error's text quotes the line, and the wrong file may hold a key.
        mark = getattr(error, "problem_mark", None)
    # libyaml refuses `{key:[item]}`, which stored configs may hold, since PyYAML's own parser takes it.
    with suppress(yaml.YAMLError, RecursionError, ValueError, OverflowError):
        return Node(_only_document(_PythonLoader(text)))
    if mark is None:
        raise ConfigError("the file is not valid YAML", "save it as plain text, in UTF-8")
    raise ConfigError(
        f"line {mark.line + 1}, column {mark.column + 1} is not valid YAML", syntax_remedy(text)
    )


def syntax_remedy(text: bytes) -> str:
    """Say what to do about a file that does not parse, without quoting any of it."""
    return next((remedy for trace, remedy in _PASTED.items() if trace in text), _SYNTAX_REMEDY)


class _Rules(Composer, SafeConstructor):
    """Nodes are composed in Python, to a limited depth, since libyaml's binding recurses until it crashes."""

    # A user named `no` is not False, nor the address `1:2` a number.
    yaml_constructors: ClassVar[dict[Any, Any]] = {
        "tag:yaml.org,2002:null": SafeConstructor.construct_yaml_null,
        "tag:yaml.org,2002:seq": SafeConstructor.construct_yaml_seq,
        "tag:yaml.org,2002:map": SafeConstructor.construct_yaml_map,
        None: SafeConstructor.construct_scalar,
    }
    peek_event: Callable[[], Any]
    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self._depth == MAX_DEPTH:
            raise ConfigError(
                f"{_line(self.peek_event())} is nested over {MAX_DEPTH} levels deep", "check its brackets"
            )
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise ConfigError(f"{_line(key)}: the key {key.value[:80]!r} is there twice", "remove one")
            seen.add(key.value)
        return node

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        if len(node.value) > MAX_KEYS:  # Merges of merges grow exponentially.
            raise ConfigError(f"{_line(node)}: over {MAX_KEYS} keys", "remove the extra")


class _LibyamlLoader(_Rules, yaml.CSafeLoader):
    """Unlike PyYAML's own parser, libyaml takes tabs wherever kubectl does."""

    def __init__(self, text: bytes) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)


class _PythonLoader(yaml.SafeLoader, _Rules):
    pass


def _only_document(loader: _Rules) -> object:
    """Templates and closing `---` lines leave empty documents, which are skipped."""
    found = None
    while loader.check_node():
        node = loader.get_node()
        if (document := loader.construct_document(node)) is None:
            continue
        if found is not None:
            raise ConfigError(f"{_line(node)} starts a second YAML document", "join them into one")
        found = document
    return found


def _line(part: Any) -> str:
    return f"line {part.start_mark.line + 1}"
