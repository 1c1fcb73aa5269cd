"""The manual's examples run, its links lead somewhere, and it leaves nothing out."""

import os
import re
import shutil
import sys
from importlib import import_module
from pathlib import Path
from unittest import mock

import pytest

from branchbook import Workspace
from tests.support import docs_runner
from tests.support.docs_runner import PAGES, README, ROOT
from tests.support.mock_provider import MockProvider
from tests.support.workspace_fixtures import build_environment

# A block with one of these cannot run here. Its `branchbook` commands are still parsed.
NOT_RUN = (
    "python3 run.py",  # Sets up .venv, and then serves or runs these tests.
    "branchbook serve",  # Never ends.
    "workspace.local.download",  # Needs Hugging Face.
    "python -m tests.bench",  # Takes minutes, and installs the peers.
)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def list_examples(page):
    blocks = [block for block in docs_runner.find_blocks(page) if block.language != "text"]
    return [block for block in blocks if not any(marker in block.code for marker in NOT_RUN)]


def use_home(directory):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return mock.patch.dict(os.environ, build_environment(directory / "home", PATH=path), clear=True)


@pytest.fixture(scope="module")
def docs_fixture(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manual")
    with MockProvider() as provider:
        with use_home(directory):
            ids = docs_runner.create_fixtures(directory, provider)
        yield directory, ids


@pytest.fixture
def example_runner(docs_fixture, tmp_path, monkeypatch):
    directory, ids = docs_fixture
    shutil.copytree(directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    with Path(os.devnull).open() as empty_input, use_home(tmp_path), Workspace() as workspace:
        monkeypatch.setattr(sys, "stdin", empty_input)
        example_runner = docs_runner.ExampleRunner(workspace, ids)
        yield example_runner
        example_runner.close()


@pytest.mark.parametrize("page", list(filter(list_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, example_runner):
    for block in list_examples(page):
        example_runner.run(block)
    # In Python, a model that fails raises nothing.
    assert not [
        reply.error for reply in example_runner.list_replies() if reply.status != "complete" and not reply.imported
    ]


@every_page
def test_every_block_is_found_and_well_formed(page):
    assert "```" not in docs_runner.read_prose(page)
    for block in docs_runner.find_blocks(page):
        assert block.language in ("sh", "python", "toml", "sql", "json", "text"), block.location
        if block.language == "python":
            compile(block.code, block.location, "exec")


@every_page
def test_the_parser_takes_every_command(page):
    scripts = [block.code for block in docs_runner.find_blocks(page) if block.language == "sh"]
    for script in scripts + [span for span in docs_runner.find_code_spans(page) if span.startswith("branchbook ")]:
        for _, marker in docs_runner.split_statements(re.sub(r"python3 run\.py(?! test)", "branchbook", script)):
            for name, *arguments in docs_runner.split_programs(marker):
                if name == "branchbook" and arguments != ["ARGUMENTS"]:
                    assert docs_runner.parse_command(arguments)


@every_page
def test_links_resolve(page):
    def is_resolvable(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in docs_runner.find_anchors(target))

    assert [link for link in docs_runner.find_links(page) if "://" not in link and not is_resolvable(link)] == []


def test_the_readme_lists_every_page():
    paths = re.findall(r"^\| \[.+?\]\((.+?)\) \|", docs_runner.read_prose(README), re.MULTILINE)
    assert {ROOT / path for path in paths} == set(PAGES) - {README}


@pytest.mark.parametrize("name", docs_runner.load_commands())
def test_every_command_is_listed_with_its_options(name):
    text = docs_runner.read_prose(ROOT / "docs" / "command-line.md")
    sections = {section.partition("\n")[0]: section for section in text.split("\n## ")}
    [row] = re.findall(rf"^\| `{name}\b.*", sections["Commands"], re.MULTILINE)
    for heading in ("Lane options", "Options of `ask`"):
        row += sections[heading] if heading.lower() in row.lower() else ""
    options = {
        option
        for parameter in docs_runner.load_commands()[name].params
        for option in parameter.secondary_opts or parameter.opts
    }
    assert set(re.findall(r"`(--[\w-]+)", row)) == {option for option in options if option[:2] == "--"} - {"--json"}


def test_the_limits_page_has_the_figure_of_every_maximum():
    text = docs_runner.read_prose(ROOT / "docs" / "limits.md")
    units = {"": 1, " KiB": 2**10, " MiB": 2**20, " MB": 10**6, " million": 10**6, " GB": 10**9}
    documented = {
        int(figure.replace(",", "")) * size
        for unit, size in units.items()
        for figure in re.findall(rf"(\d[\d,]*){unit}", text)
    }
    maxima = {
        f"{module}.{name}": getattr(import_module(module), name)
        for path in (ROOT / "engine").rglob("*.py")
        for name in re.findall(r"^(MAX_\w+) = ", path.read_text("utf-8"), re.MULTILINE)
        for module in [".".join(path.relative_to(ROOT / "engine").with_suffix("").parts)]
    }
    # These two shape what is offered, and hold no input back.
    del (
        maxima["branchbook.providers.resolver.model_list_prompt.MAX_LENGTH"],
        maxima["branchbook.providers.resolver.resolver.MAX_CHOICES"],
    )
    assert not {name: value for name, value in maxima.items() if value not in documented}
