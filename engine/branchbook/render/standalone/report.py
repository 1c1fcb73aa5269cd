"""The summary, and then every cell."""

from collections.abc import Iterator, Sequence

from markupsafe import Markup

from branchbook.core.base_model import Json
from branchbook.core.formatting import format_count
from branchbook.core.notebook import Cell
from branchbook.render.card import render_card, render_model_name
from branchbook.render.cell import render_cell_blocks
from branchbook.render.charts.trend_charts import build_trend_charts
from branchbook.render.comparison import build_comparison_charts
from branchbook.render.markdown import incremental
from branchbook.render.renderer import EMPTY_HTML, render_details, render_element, render_scroll_container
from branchbook.render.standalone.branches import Branch
from branchbook.render.standalone.renderer import StandaloneRenderer
from branchbook.reviewing.lane_trends import compute_lane_trends
from branchbook.reviewing.notebook_summary import NotebookSummary


def render_report(renderer: StandaloneRenderer, scores: NotebookSummary, branches: Sequence[Branch]) -> Markup:
    summary = render_element(
        "section",
        "bb-summary",
        _render_verdict(renderer),
        _render_summary_table(renderer, scores),
        _render_trends(renderer),
        *_render_configuration(renderer),
    )
    sections = (
        render_element(
            "section",
            "",
            render_element("h2", "", branch.title),
            *(_render_cell(renderer, *numbered_cell) for numbered_cell in branch.cells),
        )
        for branch in branches
    )
    return summary + EMPTY_HTML.join(sections)


def _render_verdict(renderer: StandaloneRenderer) -> Markup:
    if not (verdict := renderer.tree.notebook.verdict).strip():
        return EMPTY_HTML
    prose = incremental.render_prose(verdict)
    return render_element("div", "bb-verdict", render_element("h2", "", "The author's verdict"), prose)


def _render_summary_table(renderer: StandaloneRenderer, scores: NotebookSummary) -> Markup:
    if not scores.rows:
        return EMPTY_HTML
    headings = render_element("tr", "", *(render_element("th", "", heading) for heading in ("Model", *scores.headings)))
    rows = (
        render_element(
            "tr",
            "",
            render_element(
                "td", "", render_model_name(renderer, row.model), render_element("div", "bb-quiet", row.settings)
            ),
            *(
                Markup('<td data-heading="{}">{}</td>').format(*pair)
                for pair in zip(scores.headings, row.values, strict=True)
            ),
        )
        for row in scores.rows
    )
    table = render_scroll_container("bb-table bb-scores", render_element("table", "", headings, *rows))
    return table + render_element("p", "bb-quiet", " ".join(scores.notes))


def _render_trends(renderer: StandaloneRenderer) -> Markup:
    """Chart the active branch. A single turn cannot form a line, so its cell's charts are used instead."""
    lanes = compute_lane_trends(renderer.tree)
    if not lanes:
        return EMPTY_HTML
    # A cost chart that is zero throughout adds nothing to the table.
    has_cost = renderer.shows_costs and any(point.cumulative_usd for lane in lanes for point in lane.points)

    def build_figures(dark: bool) -> list[Json]:
        cost, *others = build_trend_charts(lanes, renderer.colours, {}, dark=dark)
        return [cost, *others] if has_cost else others

    if len({point.turn for lane in lanes for point in lane.points}) > 1:
        return renderer.render_deferred_charts(build_figures)
    return renderer.render_deferred_charts(
        lambda dark: build_comparison_charts(renderer, [lane.points[0].reply for lane in lanes], dark=dark)
    )


def _render_configuration(renderer: StandaloneRenderer) -> Iterator[Markup]:
    notebook = renderer.tree.notebook
    if notebook.system:
        yield render_details("", "System prompt", render_element("div", "bb-given", notebook.system))
    models_by_system_prompt: dict[str, dict[str, None]] = {}
    for reply in renderer.tree.replies.values():
        if reply.settings.system and reply.purpose == "answer":
            models_by_system_prompt.setdefault(reply.settings.system, {})[reply.model] = None
    for system, models in models_by_system_prompt.items():
        yield render_details("", f"Own system prompt of {', '.join(models)}", render_element("div", "bb-given", system))
    if tools := notebook.toolbox.definitions:
        descriptions = (
            render_element("div", "bb-given", render_element("b", "", tool.name), " ", tool.description)
            for tool in tools
        )
        yield render_details("", format_count(len(tools), "tool"), *descriptions)
    if notebook.rubric:
        yield render_details("", "The judges' rubric", render_element("div", "bb-given", notebook.rubric))


def _render_cell(renderer: StandaloneRenderer, prompt_number: int, cell: Cell) -> Markup:
    blocks = render_cell_blocks(renderer, cell, prompt_number)
    columns = renderer.tree.get_columns(cell.id)
    if others := [
        render_card(renderer, cell, column, attempt)
        for column in columns
        for attempt in column.attempts
        if attempt is not renderer.get_visible_attempt(column)
    ]:
        qualifier = (
            "earlier" if all(renderer.get_visible_attempt(column) is column.latest for column in columns) else "other"
        )
        blocks.append(
            render_details(
                "bb-earlier",
                format_count(len(others), f"{qualifier} attempt"),
                render_element("div", "bb-lanes", *others),
            )
        )
    return Markup('<article class="bb-cell" id="cell-{}">{}</article>').format(cell.id, EMPTY_HTML.join(blocks))
