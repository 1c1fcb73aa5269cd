"""The page, command or flag for each hint in the engine's messages."""

from typing import NamedTuple

from branchbook.core.hints import Hint, get_hint


class Advice(NamedTuple):
    page: str = ""
    command_line: str = ""


ADVICE: dict[Hint | None, Advice] = {
    None: Advice(),
    "allow_unpriced": Advice(
        "Set the price on the Models page, or choose Send anyway.",
        "Set the price on the app's Models page, or use --allow-unpriced.",
    ),
    "anew": Advice("That option is under Settings.", "Use --anew for that."),
    "batch": Advice("Do that under Experiments.", "Use `branchbook batch`."),
    "choose_model": Advice("Add it to the lineup.", "Use -m."),
    "connections": Advice(
        "Connections and keys are on the Models page.", "Connections and keys are on the app's Models page."
    ),
    "encoding": Advice(command_line="Use --encoding."),
    "expected_column": Advice(command_line="Use --expected-column."),
    "import": Advice("Use the Import page.", "Use `branchbook import`."),
    "judge": Advice("Do that under Review.", "Use `branchbook judge`."),
    "list_conversations": Advice(command_line="`branchbook import --list` shows the ids."),
    "list_experiments": Advice(command_line="`branchbook resume --all` lists the experiments."),
    "list_models": Advice("The Models page lists the models, and adds more.", "`branchbook models` lists the models."),
    "list_notebooks": Advice(command_line="`branchbook list` shows the ids."),
    "local_models": Advice("Local models are on the Models page.", "Local models are on the app's Models page."),
    "model_settings": Advice(
        "A model's details are on the Models page.", "A model's details are on the app's Models page."
    ),
    "prompt_column": Advice(command_line="Use --column or --template."),
    "replace": Advice(command_line="Use --replace to move it aside."),
    "replay_original": Advice("Choose it under Original.", "Use --through REPLY."),
    "reprice": Advice("Do that under Models, then Costs.", "Do that on the app's Models page, then its Costs page."),
    "show_notebook": Advice(command_line="`branchbook show NOTEBOOK` lists the ids."),
    "spending_limit": Advice("Limits are under Settings.", "Limits are on the app's Settings page."),
    "sql": Advice(command_line="Use `branchbook sql`."),
    "tool_caller": Advice(command_line="Use --from."),
}


def add_page_advice(message: str) -> str:
    return f"{message} {advice}" if (advice := ADVICE[get_hint(message)].page) else message


def add_command_advice(message: str) -> str:
    return f"{message} {advice}" if (advice := ADVICE[get_hint(message)].command_line) else message
