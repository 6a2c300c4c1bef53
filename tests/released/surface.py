"""The public surface of a checkout, as data.

It runs under the latest release's code too.
"""

import inspect
import json
import re
from importlib import import_module
from pathlib import Path

import click
import yaml

from reloader.cli import COMMANDS, reloader
from reloader.errors import Reason

PUBLIC = "reloader", "reloader.enroll", "reloader.embedded", "reloader.embedded.kopf", "reloader.testing"
SPECIAL = "__init__", "__enter__", "__aenter__"


def surface(root):
    """Each key is one promise. The metrics are read from the manual, which is held to the code."""
    chart = root / "helm"
    templates = "".join(path.read_text() for path in sorted(chart.glob("templates/**/*.tpl")))
    manual = "".join(page.read_text() for page in sorted(root.glob("docs/*.md")))
    metrics = re.findall(r"^\| `((?:reloader|certwatcher)_\w+)(?:\{(.*?)\})?`", manual, re.MULTILINE)
    return {
        "options": dict(_options()),
        "exports": dict(_exports(root)),
        "reasons": dict.fromkeys(map(str, Reason)),
        "metrics": dict(metrics),
        "chart values": dict(_leaves(yaml.safe_load((chart / "values.yaml").read_text()))),
        "chart templates": {
            name: None for name in re.findall(r'define "(.*?)"', templates) if f'"{name}"' in manual
        },
        "alerts": dict.fromkeys(re.findall(r"alert: (\w+)", (chart / "files/alerts.yaml").read_text())),
    }


def _options():
    for name in COMMANDS:
        yield name, None
        for each in reloader.get_command(click.Context(reloader), name).params:
            default = (
                each.default if isinstance(each.default, str | int) and each.default is not False else None
            )
            for flag in each.opts:
                yield f"{name} {flag}", f"variable {each.envvar}, default {default}, required {each.required}"


def _exports(root):
    for package in PUBLIC:
        path = root.joinpath(*package.split("."))
        if path.is_dir() or path.with_suffix(".py").exists():  # An earlier release has fewer.
            for name in (module := import_module(package)).__all__:
                yield from _members(f"{package}.{name}", getattr(module, name))


def _members(path, value):
    yield path, None
    if inspect.isclass(value):
        for base in value.__mro__:
            if base.__module__.startswith("reloader"):
                for name in [*vars(base), *inspect.get_annotations(base)]:
                    is_ours_to_call = (value.__name__, name) == ("Fake", "__init__")  # `offline` makes it.
                    if not is_ours_to_call and (not name.startswith("_") or name in SPECIAL):
                        yield from _members(f"{path}.{name}", getattr(value, name, None))
            elif base is not object:
                yield f"{path} is a {base.__name__}", None
    elif inspect.isfunction(value):
        for position, parameter in enumerate(inspect.signature(value).parameters.values()):
            yield f"{path}({parameter.name})", _how_to_pass(parameter, position)


def _how_to_pass(parameter, position):
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        return "any number"
    place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"position {position}"
    return f"{place}, {'required' if parameter.default is parameter.empty else repr(parameter.default)}"


def _leaves(values, prefix=""):
    for key, value in values.items():
        if isinstance(value, dict) and value and key != "resources":
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, None if key == "resources" else json.dumps(value)


if __name__ == "__main__":
    print(json.dumps(surface(Path.cwd()), indent=1))
