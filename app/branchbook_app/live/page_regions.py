"""The notebook page's regions around its cells: the top bar, the lineup, the lanes' status and the dry run."""

from dataclasses import dataclass

from markupsafe import Markup

from branchbook import BranchbookError, Workspace
from branchbook.core.cost_estimate import format_total_quote
from branchbook.core.errors import log_unexpected_error
from branchbook.core.formatting import format_count, format_settings, format_total, truncate_line
from branchbook.core.lane_state import LaneState, get_lane_states
from branchbook.core.notebook import MAX_LANES, Lane
from branchbook.core.reply import Reply
from branchbook.core.tree import Tree
from branchbook.render.card import describe_distant_prompt, render_model_name
from branchbook.render.renderer import EMPTY_HTML, Renderer, render_details, render_element, render_swatch
from branchbook.render.tree_outline import render_outline_rows
from branchbook.runs.cursor_tracker import CursorTracker
from branchbook.runs.dry_run import CHECK_HEADINGS, LaneCheck, collect_estimates
from branchbook.runs.prompt import Prompt
from branchbook_app.components.advice import add_page_advice
from branchbook_app.components.widgets import render_icon_label
from branchbook_app.live import unsaved_notebooks
from branchbook_app.live.renderer import LiveRenderer

_BLIND_HINT = "Shuffles each cell's replies, and hides names, colours, cost and timing until you vote"
_MAP_TEMPLATE = Markup(
    '<div class="bb-map"><button popovertarget="map">{}</button>'
    '<nav id="map" data-panel="map" aria-label="Map" popover>'
    '<button popovertarget="map" popovertargetaction="hide" aria-label="Close">×</button><h2>Map</h2>'
    '<p class="bb-quiet">Every branch of this notebook. Choose a cell to show its branch.</p>{}</nav></div>'
)
_FIRST_PROMPT_HTML = Markup(
    "<h2>Ask once, and compare the answers</h2><ul>"
    "<li>Your prompt goes to every model in the lineup below, and each keeps its own thread.</li>"
    "<li><b>Continue from this</b> moves them all onto one answer.</li>"
    "<li><b>Edit</b> an earlier prompt to start a branch. Nothing is overwritten.</li></ul>"
)
_NO_MODELS_HTML = Markup(
    "<h2>Choose the models to compare</h2>"
    "<p>Each becomes a column. Add up to {}, or the same one twice with different settings.</p>"
).format(MAX_LANES)


def render_top_bar(renderer: LiveRenderer) -> Markup:
    tree, notebook, render_button = renderer.tree, renderer.tree.notebook, renderer.render_button
    tool_count = len(notebook.toolbox.tools)
    rows = render_outline_rows(renderer) if "map" in renderer.view_state.expanded_ids else []
    blocks = [
        render_element("h1", "bb-title", render_button(notebook.title or "New notebook", "rename", hint="Rename")),
        render_element("div", "bb-spending", *_render_cost_totals(renderer)),
        render_button(render_icon_label("tune", "System prompt" + (" ✓" if notebook.system else "")), "context"),
        render_button(render_icon_label("build", f"Tools ({tool_count})" if tool_count else "Tools"), "tools"),
        _MAP_TEMPLATE.format(
            render_icon_label("account_tree", "Map"), renderer.render_region("map:rows", "bb-nodes", rows)
        ),
        render_button(render_icon_label("compare_arrows", "Compare"), "compare"),
        render_button(render_icon_label("ios_share", "Share"), "share") if tree.cells else render_element("div", ""),
        render_element(
            "div",
            "",
            renderer.render_menu("notebook", "Blind" if notebook.blind else "More", _render_menu_items(renderer)),
        ),
    ]
    return renderer.render_region("top", "bb-bar bb-top", blocks)


def _render_cost_totals(renderer: LiveRenderer) -> list[Markup]:
    tree = renderer.tree
    if not tree.total_cost.calls:
        return []
    # A total that grows with each reply would reveal that reply's cost.
    if any(map(renderer.is_blind, reversed(tree.active_branch))):
        return [render_element("span", "", "Spending shows once you have voted")]
    return [
        render_element("span", "", "Spent ", render_element("b", "", format_total(tree.total_cost))),
        render_element("span", "", "This branch ", render_element("b", "", format_total(tree.active_branch_cost))),
    ]


def _render_menu_items(renderer: LiveRenderer) -> list[Markup]:
    notebook, render_button = renderer.tree.notebook, renderer.render_button
    pages = {"review": "Review and rank", "experiments": "Replay on other models"} if renderer.tree.cells else {}
    return [
        render_button("Show names and figures", "unblind")
        if notebook.blind
        else render_button("Vote blind", "blind", hint=_BLIND_HINT),
        *(render_button(label, "go", page=page) for page, label in pages.items()),
        EMPTY_HTML if unsaved_notebooks.is_unsaved(notebook) else render_button("Delete", "delete"),
    ]


def render_lineup_bar(renderer: LiveRenderer) -> Markup:
    lineup, render_button = renderer.tree.notebook.lineup, renderer.render_button
    # An imported conversation has no lineup, and nothing can be sent until it has.
    add_button = render_button(
        render_icon_label("add", "Add model"), "add_models", css_class="" if lineup else "bb-primary"
    )
    blocks = [
        *(_render_lane_button(renderer, lane) for lane in lineup),
        *([add_button] if len(lineup) < MAX_LANES else []),
        render_button(render_icon_label("bookmarks", "Lineups"), "lineups"),
        render_button(
            render_icon_label("notes", "Note"),
            "note",
            hint="Add a Markdown note. No model sees it",
            css_class="bb-last",
        ),
    ]
    return renderer.render_region("lineup", "bb-bar bb-lineup", blocks)


def render_welcome(renderer: LiveRenderer) -> Markup:
    if renderer.tree.notebook.lineup:
        return render_element("div", "bb-welcome", _FIRST_PROMPT_HTML)
    choose_button = renderer.render_button("Choose models", "add_models", css_class="bb-primary")
    return render_element("div", "bb-welcome", _NO_MODELS_HTML, choose_button)


def _render_lane_button(renderer: LiveRenderer, lane: Lane) -> Markup:
    settings = format_settings(lane.settings)
    label = render_swatch(renderer.get_colour(lane.model)) + truncate_line(lane.label, 44)
    label += render_element("small", "", " ", truncate_line(settings, 30)) if settings else EMPTY_HTML
    return renderer.render_button(label, "lane", css_class="bb-outlined bb-lane", id=lane.id)


def render_lane_status(renderer: Renderer) -> list[Markup]:
    tree, notebook = renderer.tree, renderer.tree.notebook
    lines = []
    if tree.cells and not notebook.lineup and not notebook.joined:
        lines.append(render_element("span", "", "Add a model to carry this conversation on"))
    elif notebook.joined:
        reply = tree.replies[notebook.joined]
        branch_suffix = ", on a new branch" if tree.get_children(notebook.tip) else ""
        undo_button = renderer.render_button("Undo", "unjoin", css_class="bb-main", id=reply.cell)
        lines.append(
            render_element(
                "span", "", "Every lane continues from ", _render_source(renderer, reply), branch_suffix, undo_button
            )
        )
    else:
        lane_states = get_lane_states(tree, notebook.lineup, notebook.tip, None)
        sources = {lane_state.follows if lane_state.kind == "joined" else None for lane_state in lane_states}
        if len(lane_states) > 1 and len(sources) == 1 and (source := tree.replies.get(sources.pop() or "")):
            lines.append(render_element("span", "", "Every lane continues from ", _render_source(renderer, source)))
        else:
            lines += [line for lane_state in lane_states if (line := _render_lane_exception(renderer, lane_state))]
            if len(lane_states) > max(1, len(lines)) and any(lane_state.kind == "own" for lane_state in lane_states):
                lines.append(render_element("span", "", f"Each {'other ' * bool(lines)}lane continues its own thread"))
    if _is_running(renderer):
        lines.append(renderer.render_button("Stop all", "stop_all", css_class="bb-main"))
    return lines


def render_hidden_cells_link(renderer: Renderer) -> list[Markup]:
    """The link to the cells after the tip, which no version pager reaches until a cell is added beside them."""
    tree = renderer.tree
    if not (children := tree.get_children(tree.notebook.tip)):
        return []
    hidden_count = len(tree.get_branch(tree.find_newest_leaf(children[-1].id))) - len(tree.active_branch)
    label = render_element("span", "", f"{format_count(hidden_count, 'later cell')} on another branch")
    link = renderer.render_button("Show", "show", css_class="bb-main", id=children[-1].id)
    return [render_element("div", "bb-switch bb-hidden-cells", label, link)]


def _render_source(renderer: Renderer, reply: Reply) -> Markup:
    return render_model_name(renderer, reply.model) + describe_distant_prompt(
        renderer.tree, reply, renderer.tree.notebook.tip
    )


def _is_running(renderer: Renderer) -> bool:
    return any(renderer.get_progress(reply)[1] for reply in renderer.tree.running_replies)


def _render_lane_exception(renderer: Renderer, lane_state: LaneState) -> Markup:
    if (reply := lane_state.reply) is None:
        return EMPTY_HTML
    name = render_model_name(renderer, lane_state.lane.model)
    location = describe_distant_prompt(renderer.tree, reply, renderer.tree.notebook.tip)
    is_own_model = reply.model == lane_state.lane.model
    match lane_state.kind:
        case "out":
            retry_button = renderer.render_button("Retry", "retry", css_class="bb-main", id=reply.id)
            return render_element(
                "span", "bb-warning", name, f" sits out until its {reply.status} reply is retried", retry_button
            )
        case "skipping":
            source = location if is_own_model else " of " + _render_source(renderer, reply)
            return render_element("span", "", name, f" goes on without the {reply.status} reply", source)
        case "own" if is_own_model:
            return render_element("span", "", name, f" continues from its reply{location}") if location else EMPTY_HTML
    return render_element("span", "", name, " continues from ", _render_source(renderer, reply))


@dataclass(frozen=True)
class DryRunResult:
    tree: Tree
    input_text: str
    lanes: list[LaneCheck]


def compute_dry_run(workspace: Workspace, tree: Tree, input_text: str, cursor: CursorTracker) -> DryRunResult:
    """The dry run of the composer's text. It runs apart from rendering, so that it never delays a frame."""
    try:
        prompt = workspace.composer.preview_prompt(Prompt(input_text, tree.notebook, cursor=cursor))
        lanes = workspace.prompts.dry_run(prompt) if prompt else []
    except BranchbookError:
        # Submitting the prompt reports the error.
        lanes = []
    except Exception as error:
        log_unexpected_error(error)
        lanes = []
    return DryRunResult(tree, input_text, lanes)


def render_dry_run_panel(renderer: Renderer, lanes: list[LaneCheck]) -> list[Markup]:
    if not lanes:
        return []
    # Each lane's input token count would reveal the length of its last reply.
    if any(map(renderer.is_blind, reversed(renderer.tree.active_branch))):
        errors = [
            render_element("p", "bb-error", f"{check.lane.model}: {add_page_advice(check.problem)}")
            for check in lanes
            if check.problem
        ]
        return [
            render_details("", _render_dry_run_summary(lanes), render_element("div", "bb-sheet", *errors))
            if errors
            else _render_dry_run_summary(lanes)
        ]
    headings = render_element("tr", "", *(render_element("th", "", heading) for heading in ("model", *CHECK_HEADINGS)))
    table = render_element("table", "", headings, *(_render_dry_run_rows(renderer, check) for check in lanes))
    # These are separate regions, so the <details> element stays open when they change.
    summary = renderer.render_region("checks:summary", "bb-label", [_render_dry_run_summary(lanes)])
    return [render_details("", summary, renderer.render_region("checks:table", "bb-sheet", [table]))]


def _render_dry_run_summary(lanes: list[LaneCheck]) -> Markup:
    max_input_tokens = max(check.input_tokens or 0 for check in lanes)
    parts = [f"≈{format_count(max_input_tokens, 'token')} in"]
    if estimates := collect_estimates(lanes):
        parts.append(format_total_quote(estimates))
    if adapted_count := sum(bool(check.adaptations) for check in lanes):
        parts.append(f"{format_count(adapted_count, 'lane')} adapted")
    if unknown_count := sum(bool(check.model and not check.model.known) for check in lanes):
        parts.append(format_count(unknown_count, "unknown model"))
    if blocked_count := sum(bool(check.problem) for check in lanes):
        return render_element(
            "span", "bb-warning", " · ".join([f"{format_count(blocked_count, 'lane')} cannot be sent", *parts])
        )
    return render_element("span", "", " · ".join(parts))


def _render_dry_run_rows(renderer: Renderer, check: LaneCheck) -> Markup:
    cells = [
        render_element("td", "", label)
        for label in (render_model_name(renderer, check.lane.model), *check.format_row())
    ]
    notes = [render_element("p", "bb-error", add_page_advice(check.problem))] if check.problem else []
    notes += [
        render_element("p", "bb-quiet", change) for change in (check.routing_reason, *check.adaptations) if change
    ]
    notes_row = Markup('<tr><td colspan="{}">{}</td></tr>').format(len(cells), EMPTY_HTML.join(notes))
    return render_element("tr", "bb-ruled", *cells) + (notes_row if notes else EMPTY_HTML)
