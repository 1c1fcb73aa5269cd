"""The review service: voting sessions, judges and checks, for any scope."""

from collections.abc import Sequence
from hashlib import sha256

from filelock import Timeout

from branchbook.core.cost import CostTotal
from branchbook.core.errors import InputError
from branchbook.core.feedback import Check, Scope, Vote
from branchbook.core.system import event_loop
from branchbook.core.system.jobs import Job
from branchbook.core.tree import Tree
from branchbook.core.validation import validate_text
from branchbook.reviewing.judge import JudgeAgreement, JudgePlan, JudgeReport, JudgeRunner, build_judge_plan
from branchbook.reviewing.outcomes import list_cells_in_scope
from branchbook.reviewing.pass_rates import CheckReport, CheckRunner, get_notebook_checks
from branchbook.reviewing.voting_session import VoteCandidates, VotingSession
from branchbook.runs.dependencies import RunDependencies
from branchbook.runs.notebook_service import NotebookService
from branchbook.store.review_queries import CellRef

GLOBAL_SCOPE = Scope()
MAX_CHECKS = 32


class ReviewService:
    def __init__(self, services: RunDependencies) -> None:
        self._services, self._store = services, services.store
        self._check_runner = CheckRunner()
        # The cells whose model names any tab has shown. A later vote on one of them is not blind.
        self.revealed_cells: set[str] = set()

    def list_unvoted_cells(self, scope: Scope = GLOBAL_SCOPE) -> list[CellRef]:
        return self._store.reviews.list_unvoted_cells(scope, self._store.get_tree)

    def list_vote_candidates(self, scope: Scope = GLOBAL_SCOPE) -> list[VoteCandidates]:
        """Return the candidates of each cell in `scope` that has no vote yet."""
        return [VoteCandidates.load(self._store, cell_ref) for cell_ref in self.list_unvoted_cells(scope)]

    def count_votes(self, scope: Scope = GLOBAL_SCOPE) -> int:
        return self._store.reviews.count_user_votes(scope)

    def start_voting_session(self, scope: Scope = GLOBAL_SCOPE, revealed: set[str] | None = None) -> VotingSession:
        """Start a session for `scope`. If given, `revealed` is read and updated in place of `revealed_cells`."""
        return VotingSession(self._store, scope, self.revealed_cells if revealed is None else revealed)

    def list_tags(self) -> list[str]:
        return self._store.reviews.list_tags()

    def quote(self, model: str, scope: Scope = GLOBAL_SCOPE, rubric: str | None = None) -> JudgePlan:
        """Return the plan and cost of judging `scope` with `model`. `rubric` overrides each notebook's rubric."""
        judge = self._services.resolver.resolve_model(model)
        return build_judge_plan(
            self._store, self._services.budget, scope, judge, rubric and validate_text(rubric, "The rubric")
        )

    def judge(
        self,
        model: str,
        scope: Scope = GLOBAL_SCOPE,
        rubric: str | None = None,
        *,
        allow_unpriced: bool = False,
        pause_on_overrun: bool = False,
    ) -> Job[JudgeReport]:
        """Start a job in which `model` scores each cell in `scope` that it has not yet scored against `rubric`."""
        judge_ref = self._services.resolver.resolve_model(model).ref

        def run_judge(job: Job[JudgeReport]) -> JudgeReport:
            # Scopes and processes can overlap in their cells, so a lock for each judge prevents duplicate calls.
            lock = self._store.create_lock(f"judge-{sha256(judge_ref.encode()).hexdigest()[:16]}")
            try:
                acquired_lock = lock.acquire(blocking=False)
            except Timeout:
                raise InputError(f"{judge_ref} is already judging. Wait for that to end, or cancel it.") from None
            with acquired_lock:
                plan = self.quote(judge_ref, scope, rubric)
                for notebook_id in {
                    judge_request.cell.notebook for judge_request, _ in plan.request_pairs if allow_unpriced
                }:
                    with self._store.transaction():
                        self._store.save_notebook(
                            self._store.get_tree(notebook_id).notebook.with_unpriced_allowed([judge_ref])
                        )
                return event_loop.run(JudgeRunner(self._services, plan, job).run())

        title = f"Judging with {judge_ref}"
        job = self._services.jobs.start(f"judge {scope}", title, run_judge, pause_on_overrun=pause_on_overrun)
        if job.title != title:
            raise InputError("Another judge is at work on these cells. Wait for it to end, or cancel it.")
        return job

    def find_judge_job(self, scope: Scope) -> Job[JudgeReport] | None:
        """Return this process's latest judge job for `scope`, whether running or finished."""
        return self._services.jobs.find(f"judge {scope}")

    def count_verdicts_by_judge(self, scope: Scope = GLOBAL_SCOPE) -> dict[str, int]:
        """Return the number of verdicts in `scope`, by judge."""
        return self._store.reviews.count_verdicts_by_judge(scope)

    def resolve_judge(self, name: str, scope: Scope = GLOBAL_SCOPE) -> str:
        """Return the judge that `name` matches, exactly or as a substring, among those with verdicts in `scope`."""
        judges, query = list(self.count_verdicts_by_judge(scope)), name.strip().casefold()
        matches = [judge_ref for judge_ref in judges if judge_ref.casefold() == query] or [
            judge_ref for judge_ref in judges if query in judge_ref.casefold()
        ]
        if len(matches) == 1:
            return matches[0]
        if not judges:
            raise InputError("No judge has given a verdict here. Run one first.", hint="judge")
        raise InputError(f"Name one of the judges that have given verdicts here: {', '.join(judges)}.")

    def list_verdicts(self, judge: str, scope: Scope = GLOBAL_SCOPE) -> list[tuple[Tree, Vote]]:
        trees = map(self._store.get_tree, self._store.reviews.list_voted_notebooks(scope, judge))
        verdicts = (
            (tree, tree.get_latest_verdict(cell.id, judge))
            for tree in trees
            for cell in list_cells_in_scope(tree, scope)
        )
        return [(tree, vote) for tree, vote in verdicts if vote]

    def compute_agreement(self, judge: str, scope: Scope = GLOBAL_SCOPE) -> JudgeAgreement:
        return JudgeAgreement.from_pairs(self._store.reviews.list_verdict_pairs(scope, judge))

    def add_checks(self, notebook_id: str, checks: Sequence[Check], *, replace: bool = False) -> None:
        with self._store.transaction():
            existing_checks = () if replace else get_notebook_checks(self._store.get_tree(notebook_id))
            combined_checks = list(dict.fromkeys((*existing_checks, *checks)))
            if len(combined_checks) > MAX_CHECKS:
                raise InputError(
                    f"A notebook takes at most {MAX_CHECKS} checks, got {len(combined_checks)}. Remove some."
                )
            NotebookService(self._store).set_checks(notebook_id, combined_checks)

    def remove_check(self, notebook_id: str, check: Check) -> None:
        with self._store.transaction():
            checks = self._store.get_tree(notebook_id).notebook.checks
            NotebookService(self._store).set_checks(notebook_id, [other for other in checks if other != check])

    def check(self, scope: Scope = GLOBAL_SCOPE, loaded_trees: Sequence[Tree] = ()) -> CheckReport:
        """Apply each notebook's checks to its replies in `scope`, calling no model. `loaded_trees` avoids reloading."""
        return self._check_runner.run(
            loaded_trees or map(self._store.get_tree, self._store.reviews.list_checked_notebooks(scope)), scope
        )


def get_verdict_cost(tree: Tree, verdict: Vote) -> CostTotal:
    return CostTotal.from_costs(tree.replies[call].cost for call in verdict.calls if call in tree.replies)
