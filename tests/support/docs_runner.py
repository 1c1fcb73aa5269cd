"""Reading the manual, and running its examples against a scripted provider."""

import json
import re
import shlex
import subprocess
import tomllib
from dataclasses import dataclass

import click

from branchbook import Workspace
from branchbook.core.quirks import Quirks
from branchbook.providers.catalog.config import parse_config
from branchbook.providers.catalog.providers import Provider
from branchbook_app.cli import branchbook
from tests.support import ROOT, mcp_server
from tests.support.mock_provider import MockResponse

README = ROOT / "README.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]

# Their windows, capabilities and prices come from the real catalogue.
MODELS = {
    "openai": ("openai-responses", "gpt-5.2"),
    "anthropic": ("anthropic", "claude-opus-5-6"),
    "ollama": ("ollama", "qwen3:14b"),
}
TOOL_CALLS = {"get_weather": {"city": "Oslo"}, "send_note": {"text": "Buy milk"}}
# An example is run by a real shell only if it starts nothing else.
PROGRAMS = (["branchbook"], ["cat"], ["echo"], ["printf"], ["python", "-m", "branchbook.formats.notebook_file"])

_FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
_PLACEHOLDER = re.compile(r"\b(NOTEBOOK|CELL|(?:OTHER_|CALLING_)?REPLY|CALL_ID)\b")
_OPERATORS = set("();<>|&")


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    location: str


def find_blocks(page):
    text = page.read_text("utf-8")
    return [
        Block(match[2], re.sub(f"(?m)^{match[1]}", "", match[3]), f"{page.name}:{line}")
        for match in _FENCE.finditer(text)
        for line in [text.count("\n", 0, match.start()) + 1]
    ]


def read_prose(page):
    return _FENCE.sub("", page.read_text("utf-8"))


def find_code_spans(page):
    return re.findall(r"`([^`]+)`", read_prose(page))


def find_links(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", read_prose(page)))


def find_anchors(page):
    """The heading anchors of `page`, in GitHub's format."""
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def load_commands():
    return {name: branchbook.get_command(None, name) for name in branchbook.list_commands(None)}


def split_statements(script):
    """Yield each statement of `script` with its tokens. A backslash or an open quote continues a line."""
    pending = ""
    for line in script.replace("\\\n", " ").splitlines(keepends=True):
        pending += line
        lexer = shlex.shlex(pending, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            tokens = list(lexer)
        except ValueError:
            continue
        if tokens:
            yield pending, tokens
        pending = ""
    assert not pending, f"A quote is left open in {pending}"


def split_programs(tokens):
    """Each program in a statement with its arguments, and without its variables and redirections."""
    commands, tokens = [[]], iter(tokens)
    for word in tokens:
        if word in ("<", ">", ">>"):
            next(tokens)
        elif word and set(word) <= _OPERATORS:
            commands.append([])
        elif commands[-1] or not re.match(r"[A-Z_]+=", word):
            commands[-1].append(word)
    return list(filter(None, commands))


def parse_command(arguments):
    """The command's name. Raises if the real parser would not take the arguments."""
    if not arguments or arguments[0].startswith("-"):
        arguments = ["serve", *arguments]
    name, *rest = arguments
    command = load_commands()[name]
    command.make_parser(click.Context(command)).parse_args(rest)
    return name


def build_response(request):
    body = json.dumps(request.body)
    if "You are judging" in body:
        letters = sorted(set(re.findall(r"<reply-([A-P])-", body)))
        return MockResponse([json.dumps({"reason": "They are alike.", "scores": dict.fromkeys(letters, 8)})])
    is_first_turn = len(request.body.get("messages") or request.body["input"]) == 1
    offered = [(name, arguments) for name, arguments in TOOL_CALLS.items() if f'"{name}"' in body]
    return (
        MockResponse(tool_calls=offered) if offered and is_first_turn else MockResponse(f"Hello from {request.model}")
    )


def create_fixtures(directory, provider):
    """A home with one voted notebook, and the files that examples name. Returns the ids for their placeholders."""
    lines = ["discover = false", mcp_server.build_config_section("notes", directory / "sent-notes.txt")]
    for name, (protocol, model) in MODELS.items():
        provider.set_responses(model, build_response)
        lines += [f"[connections.{name}]", f'base_url = "{provider.get_base_url(protocol)}"', "discover = false"]
        lines += ['api_key_env = "TEST_KEY"', f'[connections.{name}.models."{model}"]']
    (directory / "home").mkdir()
    (directory / "home" / "config.toml").write_text("\n".join(lines))
    (directory / "notes.txt").write_text("Low tide is at noon.\n")
    [tools] = [block.code for block in find_blocks(ROOT / "docs" / "tools.md") if block.language == "json"]
    (directory / "tools.json").write_text(tools)
    with Workspace(directory / "home") as workspace:
        first, second = workspace.ask("Name three oceans.", ["openai/gpt-5.2", "anthropic/claude-opus-5-6"]).replies
        workspace.opinions.vote(first.notebook, first.cell, [second.id])
    return {"NOTEBOOK": first.notebook, "CELL": first.cell, "REPLY": first.id, "OTHER_REPLY": second.id}


class ExampleRunner:
    """Follows one page's examples in order, in the working directory and `BRANCHBOOK_HOME`."""

    def __init__(self, workspace, ids):
        self.workspace = workspace
        self.ids = ids
        self.variables = {}

    def run(self, block):
        getattr(self, f"run_{block.language}")(block)

    def run_sh(self, block):
        for statement, tokens in split_statements(block.code):
            for program in split_programs(tokens):
                assert any(program[: len(allowed)] == allowed for allowed in PROGRAMS), f"Will not run {statement}"
                assert program[0] != "branchbook" or parse_command(program[1:]) != "serve", f"Will not run {statement}"
            if tokens[0] == "branchbook" and split_programs(tokens) == [tokens]:
                status = branchbook.main(list(map(self.fill_placeholders, tokens[1:])), standalone_mode=False)
            else:
                shell = ["bash", "-eo", "pipefail", "-c", self.fill_placeholders(statement)]
                status = subprocess.run(shell, stdin=subprocess.DEVNULL, check=False).returncode
            assert not status, f"{block.location}: exit status {status} from {statement}"

    def run_python(self, block):
        exec(compile(self.fill_placeholders(block.code), block.location, "exec"), self.variables)

    def run_sql(self, block):
        assert self.workspace.costs.query(self.fill_placeholders(block.code)).num_rows

    def run_json(self, block):
        json.loads(block.code)

    def run_toml(self, block):
        """A block is config.toml, unless its first line names one of the data files."""
        heading, tables = block.code.partition("\n")[0], tomllib.loads(block.code)
        if heading.endswith("providers.toml"):
            assert [Provider(id=name, **table) for name, table in tables.items()]
        elif heading.endswith("quirks.toml"):
            assert [Quirks(**rule["set"]) for rule in tables["rule"]]
        else:
            parse_config(block.code, block.location)

    def fill_placeholders(self, text):
        return _PLACEHOLDER.sub(lambda match: self.ids.get(match[0]) or self._find_latest_call()[match[0]], text)

    def list_replies(self):
        trees = [self.workspace.notebooks.get(item.id) for item in self.workspace.notebooks.search()]
        return sorted((reply for tree in trees for reply in tree.replies.values()), key=lambda reply: reply.created)

    def close(self):
        for value in self.variables.values():
            if isinstance(value, Workspace):
                value.close()

    def _find_latest_call(self):
        reply = [reply for reply in self.list_replies() if reply.tool_calls][-1]
        return {"CALLING_REPLY": reply.id, "CALL_ID": reply.tool_calls[0].id}
