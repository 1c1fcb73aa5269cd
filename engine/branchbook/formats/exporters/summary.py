"""The summary table at the top of a shared page or a Markdown export."""

from dataclasses import replace

from branchbook.core.feedback import Contender, Scope
from branchbook.core.formatting import UNKNOWN
from branchbook.core.tree import Tree
from branchbook.reviewing.notebook_summary import NotebookSummary, summarize_notebook
from branchbook.reviewing.pass_rates import CheckRunner

# It caches results, so re-rendering a preview runs no pattern twice.
_checker = CheckRunner()


def build_summary(tree: Tree, *, costs: bool) -> NotebookSummary:
    """Summarise `tree`. Pass rates come first, since checks may be the only evidence of quality."""
    summary, check_report = summarize_notebook(tree, costs=costs), _checker.run([tree], Scope())
    summary = replace(
        summary, notes=[*summary.notes, *check_report.problems, *filter(None, [check_report.budget_notice])]
    )
    if not check_report.results:
        return summary
    rates = {rate.contender: rate.overall.as_percent for rate in check_report.rates}
    rows = [
        replace(row, values=[rates.get(Contender(row.model, row.settings), UNKNOWN), *row.values])
        for row in summary.rows
    ]
    checks_remark = f"A reply passes if it {', and '.join(check_report.criteria)}. Brackets hold 95% intervals."
    return NotebookSummary(["Passes checks", *summary.headings], rows, [*summary.notes, checks_remark])
