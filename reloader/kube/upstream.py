"""The parts of kubernetes-asyncio that we use, loaded without its generated code.

Importing any module of that package first runs its `__init__` files, which load some 900 modules of models
and APIs and take 35 MiB. We speak plain JSON, and need five small modules. This loads private copies of those
from the installed files. Nothing enters `sys.modules`, so a host program that imports the package gets all
of it in the ordinary way, at any time and from any thread.
"""

import builtins
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = ["ConfigException", "Configuration", "InClusterConfigLoader", "RESTClientObject"]

_PACKAGE = "kubernetes_asyncio"
#: What the five modules import from their own package, and the module that has the names that they ask for.
_REDIRECTS = {
    f"{_PACKAGE}.client": "client.configuration",
    f"{_PACKAGE}.client.exceptions": "client.exceptions",
    f"{_PACKAGE}.config.config_exception": "config.config_exception",
}


def _import(name: str, importer: dict[str, Any], local: Any, names: Any, level: int) -> ModuleType:
    """Carry out an import statement in one of the private copies."""
    if name == "urllib3":  # Only `Configuration.get_basic_auth_token` uses it, and we never call that.
        return ModuleType(name)
    if copied := _REDIRECTS.get(resolve_name("." * level + name, importer.get("__package__"))):
        return _private_copy(copied)
    return __import__(name, importer, local, names, level)


@cache
def _private_copy(name: str) -> ModuleType:
    package = find_spec(_PACKAGE)
    roots = (package and package.submodule_search_locations) or []
    folders = [str(Path(root, name.partition(".")[0])) for root in roots]
    spec = PathFinder.find_spec(f"{_PACKAGE}.{name}", folders)
    if spec is None or spec.loader is None:
        raise ImportError(f"{_PACKAGE} has no file for {name}")
    module = module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
    spec.loader.exec_module(module)
    return module


def _load(name: str) -> ModuleType:
    try:
        return _private_copy(name)
    except (ImportError, AttributeError):  # A release with another layout costs the memory, but works.
        return import_module(f"{_PACKAGE}.{name}")


if TYPE_CHECKING:
    from kubernetes_asyncio.client.configuration import Configuration as _Configuration
    from kubernetes_asyncio.client.rest import RESTClientObject
    from kubernetes_asyncio.config.config_exception import ConfigException
    from kubernetes_asyncio.config.incluster_config import InClusterConfigLoader
else:
    RESTClientObject = _load("client.rest").RESTClientObject
    _Configuration = _load("client.configuration").Configuration
    _in_cluster = _load("config.incluster_config")
    ConfigException, InClusterConfigLoader = _in_cluster.ConfigException, _in_cluster.InClusterConfigLoader


class Configuration(_Configuration):
    #: This hides a property whose setter would reset the host's `urllib3` logger and `http.client` debugging.
    debug = False
