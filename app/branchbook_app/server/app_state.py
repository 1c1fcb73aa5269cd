"""Process-wide state: the workspace, and lazily imported modules."""

import threading
from functools import cache
from importlib import import_module
from types import ModuleType

import branchbook

# Two threads that import one package through different modules can each get a partially initialized module.
_import_lock = threading.RLock()
_workspace: branchbook.Workspace | None = None


def get_workspace() -> branchbook.Workspace:
    global _workspace
    if _workspace is None:
        with _import_lock:
            _workspace = _workspace or branchbook.Workspace()
    return _workspace


@cache
def import_app_module(module_name: str) -> ModuleType:
    """Import `module_name`, relative to `branchbook_app`, under the import lock."""
    with _import_lock:
        return import_module(f"branchbook_app.{module_name}")
