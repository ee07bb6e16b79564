"""Imports the parts of kubernetes-asyncio that read credentials, and none of its generated API.

A plain import loads some 800 generated classes, which topocast never uses and which cost every command that
reaches Kubernetes more time and memory than its own work does.
"""

import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any, NamedTuple

_PACKAGE = "kubernetes_asyncio"


class Library(NamedTuple):
    configuration: Any
    in_cluster: Any
    kube_config: Any


@cache
def library() -> Library:
    if _PACKAGE in sys.modules:
        return _parts()
    try:
        _bare_package(_PACKAGE)
        client = _bare_package(f"{_PACKAGE}.client")
        # The config modules import both names, but only functions that topocast does not call use the second.
        vars(client).update(Configuration=import_module(f"{_PACKAGE}.client.configuration").Configuration)
        vars(client).update(ApiClient=object)
        return _parts()
    finally:
        # A plugin that imports the library gets all of it.
        for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
            del sys.modules[name]


def _parts() -> Library:
    names = ("client.configuration", "config.incluster_config", "config.kube_config")
    return Library(*(import_module(f"{_PACKAGE}.{name}") for name in names))


def _bare_package(name: str) -> ModuleType:
    """The package, without running its `__init__`."""
    if not (spec := find_spec(name)):
        raise ModuleNotFoundError(name)
    sys.modules[name] = package = module_from_spec(spec)
    return package
