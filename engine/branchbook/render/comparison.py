"""Reply comparisons: charts, text statistics and side-by-side differences."""

from collections.abc import Sequence

from markupsafe import Markup, escape

from branchbook.core.base_model import Json
from branchbook.core.reply import Reply, add_step_totals
from branchbook.core.statistics.estimates import format_percent
from branchbook.render.card import render_model_name
from branchbook.render.charts.cell_charts import build_cell_charts, build_similarity_heatmap
from branchbook.render.markdown.text_statistics import count_structure
from branchbook.render.renderer import Renderer, render_charts, render_element, render_scroll_container
from branchbook.reviewing.text_diff import compute_similarity_matrix, diff_texts


def render_structure_table(renderer: Renderer, replies: Sequence[Reply]) -> Markup:
    counts = [count_structure(reply.text) for reply in replies]
    columns = [name for name in counts[0] if any(reply_counts[name] for reply_counts in counts)]
    headings = render_element(
        "tr", "", *(render_element("th", "", name) for name in ("Length and structure", *columns))
    )
    rows = [
        render_element(
            "tr",
            "",
            render_element("td", "", render_model_name(renderer, reply.model)),
            *(render_element("td", "", f"{reply_counts[name]:,}") for name in columns),
        )
        for reply, reply_counts in zip(replies, counts, strict=True)
    ]
    return render_scroll_container("bb-table", render_element("table", "", headings, *rows))


def render_diff(renderer: Renderer, left: Reply | None, right: Reply | None) -> Markup:
    """Render `left` and `right` side by side as plain text, marking the words that differ."""
    texts = [reply.text if reply else "" for reply in (left, right)]
    spans = diff_texts(*texts)
    similarity_text = (
        f"{format_percent(compute_similarity_matrix(texts)[0][1])} of words in common" if left and right else ""
    )
    return render_element(
        "div",
        "bb-difference",
        _render_diff_side(renderer, left, "del", [(span.same, span.left) for span in spans], ""),
        _render_diff_side(renderer, right, "ins", [(span.same, span.right) for span in spans], similarity_text),
    )


def _render_diff_side(
    renderer: Renderer, reply: Reply | None, tag: str, spans: Sequence[tuple[bool, str]], remark: str
) -> Markup:
    if reply is None:
        return render_element("div", "bb-card bb-absent", render_element("p", "bb-quiet", "This thread has ended."))
    segments = [text if is_same or not text else _render_change(tag, text) for is_same, text in spans]
    header = render_element(
        "header", "", render_model_name(renderer, reply.model), render_element("small", "bb-settings", remark)
    )
    # Outside an article, each header would be a banner of the whole page to a screen reader.
    return render_element("article", "bb-card", header, render_scroll_container("bb-body", *segments))


def _render_change(tag: str, text: str) -> Markup:
    stripped = text.rstrip()
    return Markup(f"<{tag}>{escape(stripped)}</{tag}>{text[len(stripped) :]}")


def filter_replies_with_text(replies: Sequence[Reply]) -> list[Reply]:
    return [reply for reply in replies if reply.status != "running" and reply.text.strip()]


def build_comparison_charts(renderer: Renderer, replies: Sequence[Reply], *, dark: bool) -> list[Json]:
    totals = [add_step_totals(reply, renderer.tree.get_same_model_steps(reply)[:-1]) for reply in replies]
    latency, tokens, cost = build_cell_charts(totals, renderer.colours, dark=dark)
    figures = [latency, tokens, cost] if renderer.shows_costs else [latency, tokens]
    return (
        [*figures, build_similarity_heatmap(text_replies, dark=dark)]
        if len(text_replies := filter_replies_with_text(replies)) > 1
        else figures
    )


def render_comparison_panel(renderer: Renderer, replies: Sequence[Reply], *, dark: bool) -> list[Markup]:
    chart_html, text_replies = (
        render_charts(build_comparison_charts(renderer, replies, dark=dark)),
        filter_replies_with_text(replies),
    )
    return [chart_html, render_structure_table(renderer, text_replies)] if len(text_replies) > 1 else [chart_html]
