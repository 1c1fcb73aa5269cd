"""Every command, as `--help` lists it. Each module is imported only when its command runs."""

from typing import NamedTuple


class CommandSpec(NamedTuple):
    module: str
    summary: str


SECTIONS = {
    "Asking": {
        "serve": CommandSpec("serve", "Open the app."),
        "ask": CommandSpec("ask", "Send a prompt to several models at once."),
        "retry": CommandSpec("ask", "Ask a reply's question again."),
        "handoff": CommandSpec("ask", "Have a model review, compress, continue or merge replies."),
        "models": CommandSpec("read_commands", "List the connected models."),
        "resolve": CommandSpec("read_commands", 'Show which model words such as "opus" name.'),
    },
    "Reading": {
        "list": CommandSpec("read_commands", "List or search notebooks."),
        "show": CommandSpec("read_commands", "Print a notebook."),
        "inspect": CommandSpec("read_commands", "Print a reply's request, raw usage and rates."),
        "compare": CommandSpec("compare", "Compare two replies, or a notebook's lanes."),
        "note": CommandSpec("compare", "Set a reply's note or tags."),
    },
    "Experiments": {
        "batch": CommandSpec("experiments", "Ask every model every prompt in a file."),
        "replay": CommandSpec("experiments", "Rerun a conversation on other models."),
        "resume": CommandSpec("experiments", "Finish an experiment, or list the unfinished."),
    },
    "Choosing a model": {
        "vote": CommandSpec("review", "Vote blind on replies."),
        "judge": CommandSpec("review", "Have a model score replies."),
        "check": CommandSpec("review", "Test replies against text, patterns or expected answers."),
        "rank": CommandSpec("rank", "Rank models by votes or by a judge."),
        "decide": CommandSpec("rank", "Name the cheapest model that is good enough."),
        "costs": CommandSpec("costs", "Add up spending, or project a month's."),
    },
    "Data": {
        "import": CommandSpec("import_command", "Bring in conversations from other programs."),
        "export": CommandSpec("export", "Write a notebook as a web page or another file."),
        "sql": CommandSpec("sql", "Run a read-only query."),
        "backup": CommandSpec("backups", "Save everything but keys as a zip."),
        "restore": CommandSpec("backups", "Go back to a backup."),
    },
}
COMMANDS = {name: listed for section in SECTIONS.values() for name, listed in section.items()}
