"""The whole tree as an outline, indented only where it forks."""

from markupsafe import Markup

from branchbook.core.formatting import truncate_line
from branchbook.render.renderer import Renderer, render_element, render_swatch

_MAX_INDENT = 10


def render_outline_rows(renderer: Renderer) -> list[Markup]:
    tree = renderer.tree
    active_ids = {cell.id for cell in tree.active_branch}
    rows = []
    roots = tree.get_children(None)
    pending = [(cell, int(len(roots) > 1), 0) for cell in reversed(roots)]
    while pending:
        cell, depth, prompt_count = pending.pop()
        prompt_count += cell.kind == "prompt"
        label = Markup("").join(
            [
                render_element(
                    "span", "bb-ordinal", str(prompt_count) if cell.kind == "prompt" else "⇄" if cell.switch else "¶"
                ),
                render_element(
                    "span",
                    "bb-excerpt",
                    truncate_line(cell.switch.line if cell.switch else cell.text, 90) or "(attachment)",
                ),
                *(
                    render_swatch(renderer.get_colour(column.latest.model))
                    for column in tree.get_columns(cell.id)
                    if column.latest
                ),
            ]
        )
        css_classes = ["bb-on-branch"] if cell.id in active_ids else []
        if len(tree.get_children(cell.parent)) > 1:
            css_classes.append("bb-fork")
        rows.append(
            Markup('<div class="bb-node {}" style="--depth:{}">{}</div>').format(
                " ".join(css_classes), min(depth, _MAX_INDENT), renderer.render_button(label, "visit", id=cell.id)
            )
        )
        children = tree.get_children(cell.id)
        pending += [(child, depth + (len(children) > 1), prompt_count) for child in reversed(children)]
    return rows or [render_element("p", "bb-quiet", "Nothing here yet. Edit a prompt, and its branches appear here.")]
