"""Dialogs that act on one cell or reply: edit, notes, tags, and handoffs to another model."""

from dataclasses import replace
from string import ascii_uppercase

from branchbook import Lane
from branchbook.core.feedback import Mark
from branchbook.core.notebook import HandOffKind
from branchbook.render.renderer import render_element
from branchbook.runs.composer_service import escape_input
from branchbook.runs.prompt import Prompt
from branchbook.runs.prompt_plan import build_default_request, build_handoff_prompt, get_mergeable_replies
from branchbook_app.live import unsaved_notebooks
from branchbook_app.live.dialog import Form
from branchbook_app.live.dialogs.picker import add_model_picker

_HANDOFF_LABELS: dict[HandOffKind, str] = {"review": "Review", "compress": "Compress", "continue": "Continue"}


def render_edit_dialog(form: Form) -> None:
    form.set_title("Edit")
    notebook, cell = form.notebook, form.tree.get_cell(form.target_id)
    is_plain_text = cell.kind == "note" or cell.hand_off
    text = form.add_text_area(
        "text", cell.kind.capitalize(), cell.text if is_plain_text else escape_input(cell.text), 9
    )
    if cell.kind == "note":
        with form.add_container("row"):
            if form.add_button("save", "Save", "primary"):
                form.workspace.notebooks.edit_note(notebook.id, cell.id, text)
                form.close()
            if form.add_button("remove", "Remove note", "plain"):
                form.workspace.notebooks.remove_note(notebook.id, cell.id, form.renderer.cursor)
                form.close()
        return
    models = ", ".join(lane.model for lane in (cell.lanes if cell.hand_off or cell.addressed else notebook.lineup))
    form.add_caption(f"Goes to {models} as a new branch, with the same attachments. The original stays.")
    if form.add_button("send", "Send", "primary"):
        form.workspace.composer.submit(
            Prompt(text, notebook, edited_cell_id=cell.id, key=form.key, cursor=form.renderer.cursor)
        )
        form.close()


def render_ask_another_dialog(form: Form) -> None:
    form.set_title("Ask another model")
    form.add_caption("It gets the same prompt and the same history, and answers in a new column.")
    if model := add_model_picker(form):
        form.workspace.prompts.ask_another_model(
            form.notebook.id, form.target_id, Lane(id=form.key, model=model), form.renderer.cursor
        )
        form.close()


def render_new_note_dialog(form: Form) -> None:
    form.set_title("Add a note")
    text = form.add_text_area("note", "Note", rows=9, placeholder="Markdown. No model sees it.")
    if form.add_button("add", "Add", "primary"):
        form.workspace.notebooks.add_note(unsaved_notebooks.ensure_stored(form.notebook), text, form.renderer.cursor)
        form.close()


def render_mark_dialog(form: Form) -> None:
    form.set_title("Note and tags", "narrow")
    form.save_only_edits()
    stored_mark = form.tree.marks.get(form.target_id) or Mark(notebook=form.notebook.id, reply=form.target_id)
    note = form.add_text_area("note", "Note", stored_mark.note, placeholder="No model sees it.")
    hint = "Separate them with commas. Rankings can be drawn by tag."
    tags = form.add_text_input("tags", "Tags", ", ".join(stored_mark.tags), hint=hint, placeholder="sql, too long")
    if form.add_button("save", "Save", "primary"):
        form.workspace.opinions.save_mark(form.notebook.id, form.target_id, note, tags)
        form.close()


def render_handoff_dialog(form: Form) -> None:
    form.set_title("Hand off")
    reply = form.tree.get_reply(form.target_id)
    kind: HandOffKind = form.add_radio_group("task", "Task", _HANDOFF_LABELS, "review")
    requests = {}
    for task in _HANDOFF_LABELS:
        with form.show_if(task == kind):
            requests[task] = form.add_text_area(
                f"{task}_request", f"Request to {task}", build_default_request(form.tree, reply.id, task)
            )
    form.add_html(render_element("b", "", f"Choose the model that should {kind} the reply of {reply.model}"))
    _add_handoff_picker(
        form, kind, requests[kind], [lane.model for lane in form.notebook.lineup if lane.model != reply.model]
    )
    form.add_caption("The lineup stays as it is. Afterwards this lane carries on from the answer.")


def render_merge_dialog(form: Form) -> None:
    form.set_title("Merge the replies")
    request = form.add_text_area("request", "Request", build_default_request(form.tree, form.target_id, "merge"), 8)
    lettered_replies = zip(
        ascii_uppercase, get_mergeable_replies(form.tree, form.tree.get_reply(form.target_id).cell), strict=False
    )
    legend = ", ".join(f"{letter} is {reply.model}" for letter, reply in lettered_replies)
    form.add_caption(f"{legend}. The model that merges them is not told.")
    form.add_html(render_element("b", "", "Choose the model that should merge them"))
    _add_handoff_picker(form, "merge", request, [lane.model for lane in form.notebook.lineup])
    form.add_caption("The lineup stays as it is. Afterwards every lane carries on from the merged answer.")


def _add_handoff_picker(form: Form, kind: HandOffKind, request: str, suggested_models: list[str]) -> None:
    if model := add_model_picker(form, suggested_models=suggested_models):
        prompt = build_handoff_prompt(form.tree, form.target_id, kind, Lane(model=model), request)
        form.workspace.prompts.send(replace(prompt, key=form.key, cursor=form.renderer.cursor))
        form.close()
