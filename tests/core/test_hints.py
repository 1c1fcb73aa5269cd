import ast
import re
from pathlib import Path
from typing import get_args

import pytest

import branchbook
from branchbook.core.errors import InputError
from branchbook.core.failure import Failure
from branchbook.core.hints import Hint, get_hint, prefix_message
from branchbook.render.card import render_card
from branchbook.render.renderer import Renderer
from branchbook_app.components.advice import ADVICE, add_command_advice, add_page_advice
from tests.support.workspace_fixtures import write_config

PAGE_NAMES = "(?:Models|Settings|Costs|Review|Experiments|Import|Notebooks?)"
INTERFACE_REFERENCE = re.compile(
    rf"{PAGE_NAMES} page|\b(?:under|in|on) {PAGE_NAMES}\b|\({PAGE_NAMES}[,)]|Send anyway|command line"
    r"|`branchbook [a-z]|(?<![\w-])--[a-z]{2}|\b(?:[Uu]se|[Pp]ass|with) -[a-z]\b"
)
OTHER_PROGRAMS_COMMAND = "`llm logs --expand`"


def find_interface_references(source):
    """Return the string literals that name a page, command or flag. Docstrings and single arguments are ignored."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    literals = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    texts = [text.replace(OTHER_PROGRAMS_COMMAND, "") for text in literals if isinstance(text, str) and " " in text]
    return list(filter(INTERFACE_REFERENCE.search, texts))


@pytest.mark.parametrize(
    "message",
    ["Add it on the Models page.", "Raise it under Settings.", "Name it with --from.", "`branchbook list` shows ids."],
)
def test_interface_references_are_detected(message):
    assert find_interface_references(f"raise InputError(f'{{cause}} {message}')") == [f" {message}"]


def test_engine_strings_name_no_page_command_or_flag():
    root = Path(branchbook.__file__).parent
    paths = [path for path in root.rglob("*.py") if not path.is_relative_to(root / "render")]
    references = [(path.name, text) for path in paths for text in find_interface_references(path.read_text("utf-8"))]
    assert paths
    assert references == []


def test_every_hint_has_advice():
    assert {hint for hint, advice in ADVICE.items() if any(advice)} == set(get_args(Hint))


def test_each_interface_adds_its_own_advice():
    message = str(InputError("No model is chosen.", hint="choose_model"))
    assert message == "No model is chosen."
    assert add_page_advice(message) == "No model is chosen. Add it to the lineup."
    assert add_command_advice(message) == "No model is chosen. Use -m."
    assert add_command_advice(add_command_advice(message)) == "No model is chosen. Use -m."
    assert add_page_advice("No hint.") == "No hint."


def test_hint_survives_rethrowing_prefixing_and_storage():
    error = InputError(prefix_message("lane 1: ", str(InputError("No key.", hint="connections"))))
    assert (str(error), get_hint(str(error))) == ("lane 1: No key.", "connections")
    stored = Failure(kind="auth", message="No key.", hint="connections").model_dump_json()
    assert get_hint(Failure.model_validate_json(stored).hinted_message) == "connections"


def test_command_error_names_the_command_that_python_omits(workspace, cli):
    with pytest.raises(InputError, match=r"^There is no notebook 'missing'\. Check the id\.$"):
        workspace.frame("missing")
    assert "`branchbook list` shows the ids." in cli.run("show", "missing", status=2)[1]


class PageRenderer(Renderer):
    def render_button(self, label, action, **options):
        return f"[{label}]"

    def render_menu(self, key, label, buttons):
        return ""

    def format_message(self, message):
        return add_page_advice(message)


@pytest.mark.parametrize(("model", "limit_usd"), [("chat/unlisted", "5"), ("chat/oak", "0.000001")])
def test_card_offers_send_anyway_only_for_an_unpriced_model(workspace, home, provider, model, limit_usd):
    write_config(home, provider, bottom=f"[limits]\nmonthly_usd = {limit_usd}")
    [reply] = workspace.ask("Hello", model).replies
    tree = workspace.notebooks.get(reply.notebook)
    html = render_card(PageRenderer(tree, {}), tree.cells[reply.cell], tree.get_columns(reply.cell)[0])
    is_unpriced = model == "chat/unlisted"
    assert reply.error.kind == "limit"
    assert ("[Send anyway]" in html, "Limits are under Settings." in html) == (is_unpriced, not is_unpriced)
