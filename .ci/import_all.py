"""Import every module of the installed package: the demo loads only the roles that it runs."""

import pkgutil
from importlib import import_module

import reloader

for module in pkgutil.walk_packages(reloader.__path__, "reloader."):
    if module.name != "reloader.__main__":
        import_module(module.name)
