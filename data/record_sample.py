"""Record data/branchbook_data/sample.json from the two starter models, running on this computer.

    python data/record_sample.py

Download the models first, from the app. The notebook is also left in BRANCHBOOK_HOME.
"""

import os
import platform
from pathlib import Path

from branchbook import Lane, Settings, Workspace
from branchbook.core.notebook import Notebook
from branchbook.runs.prompt import Prompt

SAMPLE_PATH = Path(__file__).parent / "branchbook_data" / "sample.json"
MODELS = ("local/smollm2-135m-instruct", "local/smollm2-360m-instruct")
SETTINGS = Settings(max_tokens=260, temperature=0)
INTRODUCTION = f"""**This sample was recorded from real models**, SmolLM2 135M and 360M by Hugging Face, \
running side by side on {os.cpu_count()} {platform.machine()} cores. Nothing was edited. \
They are tiny, so expect mistakes.
Open **Compare** under a cell, vote for the best reply, page between the versions of prompt 3, or press **Share**."""


def record_notebook(workspace: Workspace) -> str:
    lanes = tuple(Lane(model=model, settings=SETTINGS) for model in MODELS)
    notebook = workspace.notebooks.ensure_stored(Notebook(title="Sample: two small local models", lineup=lanes))
    workspace.notebooks.add_note(notebook, INTRODUCTION)
    workspace.ask(
        "Give me a five-step checklist for a database migration. One short line for each step.", notebook=notebook
    )
    workspace.ask("Write one SQL query that counts the rows of the table orders.", notebook=notebook)
    last = workspace.ask("In two sentences, why test a backup before migrating?", notebook=notebook)
    edited = "In two sentences, why migrate at a quiet time of day?"
    workspace.prompts.send(Prompt(edited, workspace.notebooks.get(notebook).notebook, edited_cell_id=last.cell)).wait()
    return notebook


if __name__ == "__main__":
    with Workspace() as workspace:
        workspace.exports.save(record_notebook(workspace), SAMPLE_PATH)
