"""Parse a kubeconfig's YAML or JSON with libyaml. kubectl's parser is a port of it, so both take tabs."""

from pathlib import Path
from typing import Any

import yaml

from reloader.errors import ConfigError
from reloader.strict_yaml import syntax_remedy

MAX_DEPTH = 100


class _Loader(yaml.CSafeLoader):
    """This keeps the scalars as text that kubectl does, so a plugin gets its arguments as they were typed."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        kind = node.tag.removeprefix("tag:yaml.org,2002:")
        # PyYAML has types for 2024-01-31 and for =, and reads 12:30 as a number in base 60.
        if kind in ("timestamp", "value") or (kind in ("int", "float") and ":" in node.value):
            return node.value
        try:
            return super().construct_object(node, deep)
        except (LookupError, ValueError):  # PyYAML trusts a tag, as in `!!float ""` or `!!bool maybe`.
            raise yaml.constructor.ConstructorError(problem_mark=node.start_mark) from None


def read_document(content: bytes, path: Path) -> dict[str, Any]:
    """Return the first document that is not blank. Raises ConfigError."""
    try:
        if _is_too_deep(content):
            raise ConfigError(f"{path} nests deeper than {MAX_DEPTH} levels", "check that it is a kubeconfig")
        return next((each for each in yaml.load_all(content, _Loader) if each is not None), {})
    except yaml.YAMLError as error:  # Its text may quote a token.
        mark = getattr(error, "problem_mark", None)
        if mark is None:
            raise ConfigError(f"{path} is not valid YAML", "save it as UTF-8") from None
        raise ConfigError(
            f"{path} is not valid YAML at line {mark.line + 1}", syntax_remedy(content)
        ) from None


def _is_too_deep(content: bytes) -> bool:
    """Measure the nesting from the parser's events, since loading recurses in C and could crash."""
    depth = 0
    for event in yaml.parse(content, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            return True
        if depth == 0 and isinstance(event, yaml.CollectionEndEvent):
            break  # Like kubectl, we do not look at what follows the first document.
    return False
