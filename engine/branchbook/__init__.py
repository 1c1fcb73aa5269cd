"""Ask several models at once, branch any answer, and compare them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from branchbook.core.errors import BranchbookError as BranchbookError
    from branchbook.core.errors import InputError as InputError
    from branchbook.core.errors import StoreError as StoreError
    from branchbook.core.feedback import Scope as Scope
    from branchbook.core.notebook import Lane as Lane
    from branchbook.core.reply import Reply as Reply
    from branchbook.core.settings import Settings as Settings
    from branchbook.runs.runner import Turn as Turn
    from branchbook.workspace import Workspace as Workspace

# Loaded on first use, so that importing one module of the engine does not import them all.
_EXPORT_MODULES = {
    "BranchbookError": "core.errors",
    "InputError": "core.errors",
    "StoreError": "core.errors",
    "Lane": "core.notebook",
    "Reply": "core.reply",
    "Scope": "core.feedback",
    "Settings": "core.settings",
    "Turn": "runs.runner",
    "Workspace": "workspace",
}
__all__ = list(_EXPORT_MODULES)


def __getattr__(name: str) -> object:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'branchbook' has no attribute {name!r}")
    return getattr(import_module(f"branchbook.{_EXPORT_MODULES[name]}"), name)
