"""The public surface of a checkout, as data.

To pin a release, run this file under that release's code, in its checkout, and save what it prints as
surface.json.
"""

import inspect
import json
import re
from importlib import import_module
from pathlib import Path

import click
import yaml

from reloader.cli import COMMANDS, reloader


def surface(root):
    """Each key is one promise. tests/test_docs.py holds docs/metrics.md to the code."""
    chart = root / "helm"
    templates = "".join(path.read_text() for path in sorted(chart.glob("templates/**/*.tpl")))
    manual = (root / "docs/helm.md").read_text()
    metrics = re.findall(r"^\| `(\w+)(?:\{(.*?)\})?`", (root / "docs/metrics.md").read_text(), re.MULTILINE)
    return {
        "options": dict(_options()),
        "exports": dict(_exports()),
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


def _exports():
    for package in ("reloader", "reloader.enroll"):
        for name in (module := import_module(package)).__all__:
            yield from _members(f"{package}.{name}", getattr(module, name))


def _members(path, value):
    yield path, None
    if inspect.isclass(value):
        for base in value.__mro__:
            if base.__module__.startswith("reloader"):
                for name in [*vars(base), *inspect.get_annotations(base)]:
                    if not name.startswith("_") or name in ("__init__", "__enter__", "__aenter__"):
                        yield from _members(f"{path}.{name}", getattr(value, name, None))
            elif base is not object:
                yield f"{path} is a {base.__name__}", None
    elif inspect.isfunction(value):
        for position, each in enumerate(inspect.signature(value).parameters.values()):
            default = "required" if each.default is each.empty else repr(each.default)
            yield f"{path}({each.name})", f"position {position}, {default}"


def _leaves(values, prefix=""):
    for key, value in values.items():
        if isinstance(value, dict) and value and key != "resources":
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, None if key == "resources" else json.dumps(value)


if __name__ == "__main__":
    print(json.dumps(surface(Path.cwd()), indent=1))
