"""The dialog framework. dialog.js is its browser side.

A dialog is a function that takes a `Form`. Like a Streamlit script, it runs once to handle a button press, and again to
render the result, so it may have side effects only where a button returns True.

Each field method renders one field and returns its value. A field with `on_change` is bound to a stored value: it saves
each change immediately, and always shows the stored value.

Every field and button has a `key`, unique within the enclosing containers that have keys. A label identifies nothing.
"""

import dataclasses
from base64 import b64decode
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal
from urllib.parse import quote

from markupsafe import Markup

from branchbook import BranchbookError
from branchbook.core.ids import generate_id
from branchbook.render.renderer import EMPTY_HTML, render_element
from branchbook_app.components.advice import add_page_advice
from branchbook_app.components.number_fields import parse_decimal
from branchbook_app.live.download_cache import PendingDownload, register_download
from branchbook_app.live.renderer import LiveRenderer, Region

type OnChange[T] = Callable[[T], None] | None
type DialogWidth = Literal["narrow", "medium", "wide"]
type ContainerKind = Literal["stack", "row", "grid", "panel", "picker", "split", "sidebar", "hidden"]
type ButtonVariant = Literal["primary", "outlined", "plain"]

type DialogFunction = Callable[[Form], None]

_OPTION_TEMPLATE = Markup('<option value="{}"{}>{}</option>')
_TITLE_TEMPLATE = Markup('<h2 id="bb-dialog-title">{}</h2>')
_ERROR_TEMPLATE = Markup('<p class="bb-problem" role="alert">{}</p>')
# Rendered last, so that it does not receive the initial focus.
_CLOSE_BUTTON = Markup('<button class="bb-close" aria-label="Close">×</button>')

_UNSAVED_TEXT_WARNING = "What you typed is not saved. Press Escape or close this again to discard it."


@dataclasses.dataclass
class FormField[T]:
    """A field's state. Its HTML is sent once, so that later renders do not overwrite user input."""

    html: Markup
    value: T
    # Parses the browser's values: the text of an input, or the values of the checked inputs.
    parse: Callable[[list[str]], T]
    on_change: Callable[[T], None] | None = None
    is_edited: bool = False
    # The options of a select. When they change, the field is rendered again.
    options: tuple[T, ...] = ()
    # Whether the next input message calls `on_change` again if it failed.
    retries_failed_save: bool = False
    # For a text field that only a button saves: its value when it was rendered or last submitted.
    saved_text: str | None = None
    id: str = dataclasses.field(default_factory=lambda: f"field:{generate_id()}")

    @property
    def has_unsaved_text(self) -> bool:
        return self.saved_text is not None and not self.on_change and self.value not in ("", self.saved_text)


@dataclasses.dataclass
class DialogState:
    # The id of the cell, reply or lane that the dialog was opened on.
    target_id: str
    # Also the idempotency key of prompts, so that repeated presses pay for one call.
    key: str = dataclasses.field(default_factory=generate_id)
    fields: dict[str, FormField[Any]] = dataclasses.field(default_factory=dict)
    jobs: dict[Hashable, Future[Any]] = dataclasses.field(default_factory=dict)
    # Values that the dialog's function keeps between runs.
    variables: dict[str, Any] = dataclasses.field(default_factory=dict)
    # The width, blocks and regions of the last successful render.
    last_render: tuple[str, list[Markup], dict[str, Region]] | None = None
    download_url: str = ""
    is_closed: bool = False

    def retain_keys(self, keys: Collection[Hashable]) -> None:
        self.fields = {key: field for key, field in self.fields.items() if key in keys}
        for key in self.jobs.keys() - keys:
            self.jobs.pop(key).cancel()

    def close(self) -> None:
        self.is_closed, self.last_render = True, None
        self.retain_keys(())


class Form:
    """One run of a dialog's function. `pressed` identifies the button, or the field in which Enter was pressed."""

    def __init__(self, state: DialogState, renderer: LiveRenderer, pressed: str = "") -> None:
        self.workspace, self.renderer = renderer.workspace, renderer
        self.tree, self.notebook = renderer.tree, renderer.tree.notebook
        self.target_id, self.key, self.variables = state.target_id, state.key, state.variables
        self.heading = ""
        self.width: DialogWidth = "medium"
        # The error that prevented all or part of the form from rendering.
        self.render_error = ""
        self.pending_jobs: list[Future[Any]] = []
        # The keys of the fields and jobs that this run used.
        self.used_keys: set[Hashable] = set()
        # Whether a button that uses the fields' text has been pressed in this run.
        self.has_submitted = False
        self._state = state
        self._pressed = pressed
        # Set by a field in which Enter was pressed, for the primary button that follows it.
        self._is_enter_pressed = False
        self._has_handled_press = False
        self._saves_only_edits = False
        self._scope: tuple[str, ...] = ()
        self._region_key = f"box:{state.key}"
        self._blocks: list[Markup] = []

    def set_title(self, heading: str, width: DialogWidth = "medium") -> None:
        self.heading, self.width = heading, width

    def add_html(self, *blocks: Markup) -> None:
        """Append `blocks`, each of which is one HTML element."""
        self._blocks += blocks

    def add_caption(self, *texts: str) -> None:
        self.add_html(render_element("p", "bb-quiet", *texts))

    @contextmanager
    def add_container(self, kind: ContainerKind, key: str | None = None) -> Iterator[None]:
        """Group blocks in a container of type `kind`. `key` is a namespace for the keys of the controls in it."""
        outer_state = self._blocks, self._region_key, self._scope
        self._blocks, self._region_key = [], f"{self._region_key}.{len(self._blocks)}"
        self._scope += () if key is None else (key,)
        try:
            yield
        finally:
            region_slot = self.renderer.render_region(self._region_key, f"bb-{kind}", self._blocks)
            self._blocks, self._region_key, self._scope = outer_state
            self.add_html(region_slot)

    def show_if(self, is_visible: bool, key: str | None = None) -> AbstractContextManager[None]:
        """A container that is hidden unless `is_visible`. Its fields keep their input while hidden."""
        return self.add_container("stack" if is_visible else "hidden", key)

    @contextmanager
    def add_expander(self, summary: str, *, is_open: bool) -> Iterator[None]:
        with self.add_container("stack"):
            yield
        template = Markup('<details class="bb-fold"{}><summary>{}</summary>{}</details>')
        self.add_html(template.format(" open" if is_open else "", summary, self._blocks.pop()))

    @contextmanager
    def catch_errors(self) -> Iterator[None]:
        """Show a render error inline and continue with the rest of the dialog. Errors from a press propagate."""
        try:
            yield
        except BranchbookError as error:
            if self._has_handled_press:
                raise
            self.render_error = add_page_advice(str(error))
            self.add_html(Markup('<p class="bb-error" role="alert">{}</p>').format(self.render_error))

    def add_button(self, key: str, label: str, variant: ButtonVariant = "outlined", *, disabled: bool = False) -> bool:
        button_id = self._qualify_key(key)
        template = Markup('<button class="bb-{}" data-press="{}"{}>{}</button>')
        self.add_html(template.format(variant, button_id, " disabled" if disabled else "", label))
        is_pressed = button_id == self._pressed or (variant == "primary" and self._is_enter_pressed)
        if not is_pressed or disabled or self._has_handled_press:
            return False
        self._has_handled_press, self.has_submitted = True, variant != "plain"
        return True

    def poll_job[T](self, key: Hashable, start_job: Callable[[], Future[T]], busy_message: str) -> T | None:
        """Return the result of the job for `key`, calling `start_job` once. While it runs, show `busy_message`."""
        self.used_keys.add(key)
        if (job := self._state.jobs.get(key)) is None:
            job = self._state.jobs[key] = start_job()
        if job.done():
            return job.result()
        self.pending_jobs.append(job)
        self.add_html(Markup('<p class="bb-busy" role="status">{}</p>').format(busy_message))
        return None

    def start_download(self, download: PendingDownload) -> None:
        self._state.download_url = f"{register_download(download)}?save"

    def close(self) -> None:
        self._state.close()

    def render_body(self) -> Markup:
        return self.renderer.render_region(self._region_key, "bb-stack", self._blocks)

    def save_only_edits(self) -> None:
        """On a press, make unedited fields return the current stored value, which another tab may have changed."""
        self._saves_only_edits = bool(self._pressed)

    def add_text_input(self, key: str, label: str, value: str = "", *, hint: str = "", **attributes: object) -> str:
        control = _render_tag("input", value=value, autocomplete="off", **attributes)
        return self._add_field(
            key, FormField(_render_labelled_control(label, control, hint), value, "".join, saved_text=value)
        )

    def add_search_input(self, key: str, label: str, placeholder: str) -> tuple[str, bool]:
        """Return the query, updated on each keystroke, and whether Enter was just pressed in the field."""
        control = _render_tag("input", type="search", placeholder=placeholder, autofocus=True, **{"aria-label": label})
        query = self._add_field(key, FormField(control, "", "".join))
        is_enter_pressed, self._is_enter_pressed = self._is_enter_pressed, False
        return query, is_enter_pressed

    def add_text_area(
        self,
        key: str,
        label: str,
        value: str = "",
        rows: int = 3,
        *,
        on_change: OnChange[str] = None,
        **attributes: object,
    ) -> str:
        # HTML drops a line break that directly follows the tag.
        control = _render_tag("textarea", rows=rows, **attributes) + Markup("\n{}</textarea>").format(value)
        html = _render_labelled_control(label, control)
        return self._add_field(
            key, FormField(html, value, "".join, on_change, retries_failed_save=True, saved_text=value)
        )

    def add_number_input(
        self,
        key: str,
        label: str,
        value: float | None,
        *,
        hint: str = "",
        on_change: OnChange[float | None] = None,
        **attributes: object,
    ) -> float | None:
        """Return an integer. The browser checks `min`, `max` and `step` before a primary button is pressed."""
        control = _render_tag("input", type="number", value="" if value is None else f"{value:.15g}", **attributes)
        return self._add_field(
            key, FormField(_render_labelled_control(label, control, hint), value, _parse_number, on_change)
        )

    def add_decimal_input(
        self, key: str, label: str, value: float | None, *, hint: str = "", **attributes: object
    ) -> str:
        """Return the raw text, for `parse_float`. An HTML number input would drop a decimal comma."""
        return self.add_text_input(
            key, label, "" if value is None else f"{value:.15g}", hint=hint, inputmode="decimal", **attributes
        )

    def add_select[T](self, key: str, label: str, options: Mapping[T, str], value: T) -> T:
        previous_field = self._state.fields.get(self._qualify_key(key))
        is_selection_retained = False
        if previous_field and previous_field.options != tuple(options):
            del self._state.fields[self._qualify_key(key)]
            is_selection_retained = previous_field.is_edited and previous_field.value in options
            value = previous_field.value if is_selection_retained else value
        options_html = EMPTY_HTML.join(
            _OPTION_TEMPLATE.format(index, " selected" if option == value else "", option_label)
            for index, (option, option_label) in enumerate(options.items())
        )
        control = _render_tag("select", disabled=len(options) == 1) + options_html + Markup("</select>")
        html, parse = _render_labelled_control(label, control), lambda index: _get_selected_options(options, index)[0]
        return self._add_field(
            key, FormField(html, value, parse, is_edited=is_selection_retained, options=tuple(options))
        )

    def add_radio_group[T](
        self,
        key: str,
        label: str,
        options: Mapping[T, str],
        value: T,
        *,
        variant: str = "segments",
        on_change: OnChange[T] = None,
    ) -> T:
        radios = (
            _render_checkable(
                option_label, type="radio", name=self._qualify_key(key), value=index, checked=option == value
            )
            for index, (option, option_label) in enumerate(options.items())
        )
        html = _render_fieldset(label, render_element("div", f"bb-{variant}", *radios))
        return self._add_field(
            key, FormField(html, value, lambda index: _get_selected_options(options, index)[0], on_change)
        )

    def add_tabs(self, *names: str, default_index: int = 0) -> str:
        selected = self.add_radio_group(
            "tabs", "View", {name: name for name in names}, names[default_index], variant="tabs"
        )
        # Enter on a tab selects it, and must not press a primary button.
        self._is_enter_pressed = False
        return selected

    def add_checkbox(
        self, key: str, label: str, value: bool, *, hint: str = "", on_change: OnChange[bool] = None
    ) -> bool:
        html = render_element("div", "", _render_checkable(label, type="checkbox", checked=value), _render_hint(hint))
        return self._add_field(key, FormField(html, value, bool, on_change))

    def add_checklist[T](self, key: str, label: str, options: Mapping[T, str]) -> list[T]:
        inputs = (
            _render_checkable(option_label, type="checkbox", value=index)
            for index, option_label in enumerate(options.values())
        )
        html = _render_fieldset(label, render_element("div", "bb-checklist", *inputs))
        return self._add_field(
            key, FormField(html, [], lambda checked_values: _get_selected_options(options, checked_values))
        )

    def add_file_input(self, key: str, label: str, max_bytes: int) -> tuple[bytes, str] | None:
        """Return the content and file name. At most `max_bytes` + 1 bytes are sent, to detect an oversized file."""
        control = _render_tag("input", type="file", **{"data-bytes": max_bytes + 1})
        return self._add_field(key, FormField(_render_labelled_control(label, control), None, _parse_file))

    def has_field(self, key: str) -> bool:
        """Whether the last render had a field with that `key`."""
        return self._qualify_key(key) in self._state.fields

    def _qualify_key(self, key: str) -> str:
        """Percent-encoded, since a key may be a user's name for something and must survive in an HTML attribute."""
        return "/".join(quote(part, safe="") for part in (*self._scope, key))

    def _add_field[T](self, key: str, new_field: FormField[T]) -> T:
        key = self._qualify_key(key)
        self.used_keys.add(key)
        field: FormField[T] = self._state.fields.setdefault(key, new_field)
        if new_field.on_change and field.value != new_field.value:
            field = self._state.fields[key] = new_field
        field.on_change = new_field.on_change
        self._is_enter_pressed |= self._pressed == field.id and not field.on_change
        self.add_html(self.renderer.render_region(field.id, "bb-field", [field.html]))
        return new_field.value if self._saves_only_edits and not field.is_edited else field.value


class Dialog:
    def __init__(self, function: DialogFunction, target_id: str) -> None:
        self.state = DialogState(target_id)
        self._function = function
        self._error_message = ""
        self._pending_jobs: list[Future[Any]] = []
        self._is_stale = True
        self._has_refused_close = False

    @property
    def region_key(self) -> str:
        return f"dialog:{self.state.key}"

    @property
    def is_waiting(self) -> bool:
        return bool(self._pending_jobs)

    @property
    def needs_render(self) -> bool:
        return self._is_stale or any(job.done() for job in self._pending_jobs)

    def handle_input(self, renderer: LiveRenderer, values: Mapping[str, list[str]], pressed: str) -> None:
        if self.state.is_closed:
            return
        self._is_stale = True
        try:
            for field in self.state.fields.values():
                if field.id in values and (value := field.parse(values[field.id])) != field.value:
                    self._update_field(field, value)
            if pressed:
                self._error_message = ""
                form = Form(self.state, renderer, pressed)
                self._function(form)
                for field in self.state.fields.values():
                    if form.has_submitted and field.saved_text is not None:
                        field.saved_text = field.value
        except BranchbookError as error:
            self._error_message = add_page_advice(str(error))

    def close(self, renderer: LiveRenderer, values: Mapping[str, list[str]]) -> bool:
        """Apply `values` and close. Return False, once, if the dialog stays open because it has unsaved text."""
        self._error_message = ""
        self.handle_input(renderer, values, "")
        if not self._error_message and any(field.has_unsaved_text for field in self.state.fields.values()):
            self._error_message = _UNSAVED_TEXT_WARNING
        if self._has_refused_close or not self._error_message:
            self.state.close()
        self._has_refused_close = True
        return self.state.is_closed

    def render(self, renderer: LiveRenderer) -> None:
        form, error_message = Form(self.state, renderer), self._error_message
        try:
            self._function(form)
        except BranchbookError as error:
            # Not stored, so that the message disappears when its cause does.
            error_message = form.render_error = add_page_advice(str(error))
        is_edit_lost = any(field.is_edited and key not in form.used_keys for key, field in self.state.fields.items())
        if form.render_error and is_edit_lost and self.state.last_render:
            # Keep the last render, since this one would discard user input.
            error_message = form.render_error
        else:
            self.state.retain_keys(form.used_keys)
            self.state.last_render = (
                form.width,
                [_TITLE_TEMPLATE.format(form.heading), form.render_body()],
                dict(renderer.regions),
            )
        self._is_stale, self._pending_jobs = False, form.pending_jobs
        width, blocks, regions = self.state.last_render
        renderer.regions = dict(regions)
        error_html = _ERROR_TEMPLATE.format(error_message) if error_message else render_element("div", "")
        renderer.render_region(self.region_key, f"bb-dialog bb-{width}", [*blocks, error_html, _CLOSE_BUTTON])

    def _update_field[T](self, field: FormField[T], value: T) -> None:
        if field.saved_text is not None and not field.on_change:
            self._has_refused_close = False
        if not field.retries_failed_save:
            field.value = value
        if field.on_change:
            self._error_message = ""
            field.on_change(value)
        field.value, field.is_edited = value, True


def parse_float(text: str, label: str) -> float | None:
    """Read the text of a `Form.add_decimal_input` field. Raises InputError, naming `label`."""
    return None if (number := parse_decimal(text, label)) is None else float(number)


def _render_tag(name: str, /, **attributes: object) -> Markup:
    attribute_html = (Markup(' {}="{}"').format(key, value) for key, value in attributes.items() if value is not False)
    return Markup("<{}{}>").format(name, EMPTY_HTML.join(attribute_html))


def _render_labelled_control(label: str, control: Markup, hint: str = "") -> Markup:
    return render_element(
        "div", "", render_element("label", "", render_element("span", "", label), control), _render_hint(hint)
    )


def _render_hint(hint: str) -> Markup:
    return render_element("small", "", hint) if hint else EMPTY_HTML


def _render_checkable(label: str, **attributes: object) -> Markup:
    return render_element("label", "bb-ticked", _render_tag("input", **attributes), render_element("span", "", label))


def _render_fieldset(label: str, inputs: Markup) -> Markup:
    return render_element("fieldset", "", render_element("legend", "", label), inputs)


def _get_selected_options[T](options: Mapping[T, str], indexes: list[str]) -> list[T]:
    values = list(options)
    return [values[int(index)] for index in indexes]


def _parse_number(raw_values: list[str]) -> float | None:
    return float(raw_values[0]) if raw_values[0] else None


def _parse_file(parts: list[str]) -> tuple[bytes, str] | None:
    return (b64decode(parts[1]), parts[0]) if parts else None
