"""Keep kubernetes-asyncio's generated code out of our command's process.

Its package `__init__` files import some 900 modules of models and APIs. We speak plain JSON and use
none of them. Only the command calls this: a program that imports our library gets the package as it is.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec

_PACKAGES = (
    "kubernetes_asyncio",
    "kubernetes_asyncio.client",
    "kubernetes_asyncio.client.models",
    "kubernetes_asyncio.config",
    "urllib3",  # Imported by its Configuration, for a helper that we never call.
)
# What the package's hand-written modules ask of `client`, and the module that each name lives in.
_SHORTCUTS = {"Configuration": "configuration", "rest": None}


def defer_generated_code() -> None:
    """Register the packages without running their `__init__`. Asking one for any other name runs it."""
    if not sys.modules.keys().isdisjoint(_PACKAGES):
        return
    specs: dict[str, ModuleSpec] = {}
    for name in _PACKAGES:
        parent = specs.get(name.rpartition(".")[0])
        spec = PathFinder.find_spec(name, parent.submodule_search_locations if parent else None)
        if spec is None or spec.submodule_search_locations is None:
            return  # Not the layout that we know, so the ordinary import applies.
        specs[name] = spec
    for spec in specs.values():
        _register(spec)


def _register(spec: ModuleSpec) -> None:
    package = sys.modules[spec.name] = module_from_spec(spec)
    parent, _, child = spec.name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, package)

    def find(name: str) -> object:
        if child == "client" and name in _SHORTCUTS:
            module = import_module(f"{spec.name}.{_SHORTCUTS[name] or name}")
            return getattr(module, name) if _SHORTCUTS[name] else module
        del vars(package)["__getattr__"]
        if spec.loader:
            spec.loader.exec_module(package)
        return getattr(package, name)

    vars(package)["__getattr__"] = find
