"""The public API and composition root, used by the app, the command line and Python callers."""

import atexit
import os
from functools import cached_property
from typing import TYPE_CHECKING, Self, Unpack

from branchbook.core.base_model import Json
from branchbook.core.notebook import HandOffKind, Lane
from branchbook.core.reply import Reply
from branchbook.core.system import event_loop
from branchbook.core.system.home_directory import resolve_home, secure_home
from branchbook.providers.backends.http.client import HttpBackend
from branchbook.providers.backends.local.runtime import LocalBackend
from branchbook.providers.connections.editor import ConnectionEditor
from branchbook.providers.connections.service import ConnectionService
from branchbook.providers.resolver.service import ModelResolverService
from branchbook.reviewing.feedback_service import FeedbackService
from branchbook.runs.ask_options import AskOptions, Models, build_prompt
from branchbook.runs.budget import BudgetService
from branchbook.runs.composer_service import ComposerService
from branchbook.runs.dependencies import RunDependencies
from branchbook.runs.dry_run import LaneCheck
from branchbook.runs.notebook_service import NotebookService
from branchbook.runs.prompt_plan import build_handoff_prompt
from branchbook.runs.prompt_service import PromptService
from branchbook.runs.recorder import Recorder
from branchbook.runs.runner import Runner, Turn
from branchbook.runs.tools.mcp_servers import McpServerPool
from branchbook.store.store import Store

if TYPE_CHECKING:
    import pandas as pd

    from branchbook.costs.service import CostService
    from branchbook.experiments.service import ExperimentService
    from branchbook.formats.backups import BackupService
    from branchbook.formats.exporting import ExportService
    from branchbook.formats.importers.service import ImportService
    from branchbook.render.reply_comparison import ReplyComparison
    from branchbook.reviewing.ranking.service import RankingService
    from branchbook.reviewing.service import ReviewService


class Workspace:
    """The settings and notebooks in the directory `home`. Any number of threads and processes may use it at once.

    Its public attributes are services. The store, the runner and their dependencies are private.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self.home = resolve_home(home)
        secure_home(self.home)
        http_backend = HttpBackend()
        self.local = LocalBackend(self.home)
        self.connections = ConnectionService(self.home, http_backend, self.local)
        self.connection_editor = ConnectionEditor(self.connections)
        self.tool_servers = McpServerPool(lambda: self.connections.config)
        self._store = Store(self.home)
        self.notebooks = NotebookService(self._store)
        self.preferences = self._store.preferences
        self.opinions = FeedbackService(self._store)
        self.chooser = ModelResolverService(self.connections, self._store.ledger.query_speeds)
        self.budget = BudgetService(self._store, self.connections)
        self._dependencies = RunDependencies(
            self._store,
            self.connections,
            Recorder(self._store),
            self.tool_servers,
            self.chooser,
            self.budget,
        )
        self._runner = Runner(self._dependencies)
        self.prompts = PromptService(self._dependencies, self._runner)
        self.composer = ComposerService(self._dependencies, self.prompts)
        self.jobs = self._dependencies.jobs
        atexit.register(self.close)

    # These services are imported on first use, so that `ask` never waits for their libraries.

    @cached_property
    def backups(self) -> BackupService:
        from branchbook.formats.backups import BackupService

        return BackupService(self.home, self._store)

    @cached_property
    def costs(self) -> CostService:
        from branchbook.costs.service import CostService

        return CostService(self._dependencies)

    @cached_property
    def reviews(self) -> ReviewService:
        from branchbook.reviewing.service import ReviewService

        return ReviewService(self._dependencies)

    @cached_property
    def deciding(self) -> RankingService:
        from branchbook.reviewing.ranking.service import RankingService

        return RankingService(self._store, self.reviews)

    @cached_property
    def experiments(self) -> ExperimentService:
        from branchbook.experiments.service import ExperimentService

        return ExperimentService(
            self._store,
            self.connections,
            self.chooser,
            self.budget,
            self.prompts,
            self._runner,
            self.jobs,
            self._dependencies.concurrency_limiter,
        )

    @cached_property
    def exports(self) -> ExportService:
        from branchbook.formats.exporting import ExportService

        return ExportService(self._store)

    @cached_property
    def imports(self) -> ImportService:
        from branchbook.formats.importers.service import ImportService

        return ImportService(self._store, self.jobs)

    def ask(self, prompt: str, models: Models = (), *, wait: bool = True, **options: Unpack[AskOptions]) -> Turn:
        """Send `prompt` to each of `models`, in a new notebook unless `notebook` or `from_reply` is given.

        With `wait=False`, return before the replies end. A failed call gives a failed reply. Invalid input raises
        InputError, and nothing is sent.
        """
        turn = self.prompts.send(build_prompt(self._store, prompt, models, options))
        return turn.wait() if wait else turn

    def check(self, prompt: str, models: Models = (), **options: Unpack[AskOptions]) -> list[LaneCheck]:
        """Return what `ask` would send to each of `models` for `prompt`. Nothing is sent or stored."""
        return self.prompts.dry_run(build_prompt(self._store, prompt, models, options))

    def retry(self, reply: str, *, allow_unpriced: bool = False, wait: bool = True) -> Turn:
        """Resend the prompt of the reply with id `reply`. Both attempts are stored, and count towards spending."""
        stored_reply = self.reply(reply)
        turn = self.prompts.retry(stored_reply.notebook, stored_reply.id, allows_unpriced=allow_unpriced)
        return turn.wait() if wait else turn

    def hand_off(
        self, reply: str, kind: HandOffKind, model: str, request: str | None = None, *, wait: bool = True
    ) -> Turn:
        """Have `model` review, compress or continue `reply`, or merge its cell's replies, as `kind` says.

        `request` replaces the default instruction.
        """
        stored_reply = self.reply(reply)
        prompt = build_handoff_prompt(
            self._store.get_tree(stored_reply.notebook), stored_reply.id, kind, Lane(model=model), request
        )
        turn = self.prompts.send(prompt)
        return turn.wait() if wait else turn

    def reply(self, reply: str) -> Reply:
        reply = reply.strip().lower()
        return self.notebooks.get(self._store.catalog.get_notebook_id(reply)).get_reply(reply)

    def inspect(self, reply: str) -> Json:
        """Return the reply with id `reply`, with its request as sent, raw usage, rates and attempts."""
        return self.notebooks.inspect_reply(self.reply(reply))

    def compare(self, left: str, right: str, *, threads: bool = False) -> list[ReplyComparison]:
        """Compare the replies with ids `left` and `right`, and with `threads` every earlier turn too."""
        from branchbook.render.reply_comparison import compare_turns, list_turns

        replies = self.reply(left), self.reply(right)
        left_turns, right_turns = (
            list_turns(self._store.get_tree(reply.notebook), reply) if threads else [reply] for reply in replies
        )
        return compare_turns(left_turns, right_turns)

    def frame(self, notebook: str) -> pd.DataFrame:
        """Return one row for each call made in `notebook`, on all its branches."""
        from branchbook.core.dataframes import build_reply_frame

        return build_reply_frame(reply for reply in self.notebooks.get(notebook).replies.values() if reply.was_sent)

    def close(self) -> None:
        """Stop running calls, save their partial output, and release files and child processes."""
        self.jobs.close()
        self._runner.close()
        event_loop.run(self.tool_servers.aclose())
        event_loop.run(self.connections.http_backend.aclose())
        self.local.close()
        self._store.close()
        atexit.unregister(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
