"""Commands in processes that are forked with their imports done, which are most of a short command's time."""

import multiprocessing
import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import pytest

from branchbook_app.cli import main
from branchbook_app.cli.registry import COMMANDS
from tests.support.workspace_fixtures import COMMAND_TIMEOUT_SECONDS, CommandRunner, build_environment

_LAZY_IMPORTS = (
    "genai_prices.data",
    "rich.markdown",
    "pandas",
    "branchbook.runs.prompt_service",
    "branchbook.reviewing.statistics.bradley_terry",
)
_fork_context = multiprocessing.get_context("forkserver")
_fork_context.set_forkserver_preload(
    [__name__, *_LAZY_IMPORTS, *(f"branchbook_app.cli.{command_spec.module}" for command_spec in COMMANDS.values())]
)


class ForkedCommands(CommandRunner):
    def run_to_completion(self, arguments, piped, env):
        # Python reads its variables and looks at standard input as it starts.
        if piped is not None or env:
            return super().run_to_completion(arguments, piped, env)
        with TemporaryDirectory() as directory:
            outputs = Path(directory, "out"), Path(directory, "err")
            process = _fork_context.Process(
                target=_run_command, args=(arguments, build_environment(self.home), outputs)
            )
            with pytest.MonkeyPatch.context() as patch:
                # The child would run whichever script Streamlit's AppTest has left there.
                patch.setitem(sys.modules, "__main__", ModuleType("__main__"))
                process.start()
            process.join(COMMAND_TIMEOUT_SECONDS)
            process.kill()
            return process.exitcode, *(path.read_bytes() for path in outputs)


def _run_command(arguments, variables, outputs):
    os.environ.clear()
    os.environ.update(variables)
    time.tzset()
    for stream, path in zip((sys.stdout, sys.stderr), outputs, strict=True):
        with path.open("wb") as file:
            os.dup2(file.fileno(), stream.fileno())
    sys.argv = ["branchbook", *map(str, arguments)]
    main()
