"""Importing the engine leaves the global state of the host process unchanged."""

import ast
import atexit
import csv
import decimal
import gc
import importlib
import logging
import mimetypes
import os
import signal
import subprocess
import sys
import threading
import warnings
from contextlib import suppress
from pathlib import Path

ENGINE_DIRECTORY = Path(__file__).parent.parent / "engine"
# Libraries whose settings are module attributes.
CONFIGURABLE_LIBRARIES = ("PIL.Image", "PIL.ImageFile", "httpx", "json")


def capture_process_state():
    loggers = {"": logging.root, **logging.root.manager.loggerDict}
    return {
        "atexit callbacks": atexit._ncallbacks(),
        "blocked modules": {name for name, module in sys.modules.items() if module is None},
        "csv": (csv.field_size_limit(), csv.list_dialects()),
        "decimal": (decimal.getcontext().prec, decimal.getcontext().rounding),
        "environment": dict(os.environ),
        "gc": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "hooks": (sys.excepthook, threading.excepthook, sys.stdin, sys.stdout, sys.stderr),
        "import paths": (list(sys.path), list(sys.meta_path), Path.cwd()),
        "interpreter limits": (sys.getrecursionlimit(), sys.getswitchinterval(), sys.get_int_max_str_digits()),
        "loggers": {
            name: (logger.level, list(logger.handlers), logger.propagate)
            for name, logger in loggers.items()
            if isinstance(logger, logging.Logger) and (logger.level or logger.handlers or not logger.propagate)
        },
        "MIME types": dict(mimetypes.types_map),
        "signal handlers": {number: signal.getsignal(number) for number in signal.valid_signals()},
        "threads": threading.enumerate(),
        "warning filters": list(warnings.filters),
        **{name: dict(vars(importlib.import_module(name))) for name in CONFIGURABLE_LIBRARIES},
    }


def import_libraries(path):
    """Run the statements that import libraries in the module at `path`, so that their effects are in the baseline."""
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.Import | ast.ImportFrom) and "branchbook" not in (source := ast.unparse(node)):
            exec(source, {})


def import_engine_modules():
    """Print each change to the process state with the module that made it, and then the number of modules."""
    capture_process_state()
    module_names = []
    for path in sorted(ENGINE_DIRECTORY.glob("branchbook/**/*.py")):
        # A module is skipped if it needs an extra that is not installed.
        with suppress(ModuleNotFoundError):
            import_libraries(path)
            module_names.append(".".join(path.relative_to(ENGINE_DIRECTORY).with_suffix("").parts))
    for module_name in module_names:
        before = capture_process_state()
        importlib.import_module(module_name.removesuffix(".__init__"))
        for name, value in capture_process_state().items():
            if value != before[name]:
                print(f"{module_name}, or a module that it imports, changed: {name}")
    print(len(module_names))


def test_importing_every_engine_module_changes_no_process_state():
    result = subprocess.run([sys.executable, "-P", __file__], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    *changes, module_count = result.stdout.splitlines()
    assert changes == []
    assert int(module_count) > 200


if __name__ == "__main__":
    import_engine_modules()
