"""Modules that another process cannot import."""

import importlib.util
import sys
import types


def import_by_path(name, path, monkeypatch):
    """Import a file that is not on the path, as pytest's importlib mode does."""
    package = name.rpartition(".")[0]
    if package and package not in sys.modules:
        monkeypatch.setitem(sys.modules, package, types.ModuleType(package))
    spec = importlib.util.spec_from_file_location(name, path)
    monkeypatch.setitem(sys.modules, name, module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    return module
