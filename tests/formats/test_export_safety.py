"""Keys stay out of every export, and exported text stays text."""

import csv
import io
import os
import pty
import re
from base64 import b64encode
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyromark
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin
from pypdf import PdfWriter
from pypdf.generic import ContentStream, DictionaryObject, NameObject

from branchbook import Workspace
from branchbook.core.messages import Text
from branchbook.core.model import Model
from branchbook.core.notebook import Cell, Notebook
from branchbook.core.system.home_directory import ensure_token
from branchbook.core.tree import Tree
from branchbook.formats.exporters.markdown import export_markdown
from branchbook.formats.exporters.redaction import build_replacer, load_redaction_rules
from branchbook.formats.exporters.table_writer import encode_table
from branchbook.formats.exporting import FORMATS, Export
from branchbook.formats.importers.native_formats import read_native_file
from branchbook.providers.catalog.config_file import ConfigFile
from branchbook.providers.connections.discovery import discover_connections
from tests.support.factories.exports import build_marked_notebook, extract_all_text, store_archive
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import KEY, CommandRunner, write_config

EXPORTS = [*map(Export, FORMATS), Export("html", blind=True)]


def build_pdf(*lines):
    """Return a PDF whose page shows `lines`. Its content stream is compressed."""
    writer = PdfWriter()
    page = writer.add_blank_page(300, 200)
    font = DictionaryObject(
        {NameObject("/Subtype"): NameObject("/Type1"), NameObject("/BaseFont"): NameObject("/Courier")}
    )
    page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): DictionaryObject({NameObject("/F"): font})})
    content = ContentStream(None, writer)
    content.set_data(f"BT /F 9 Tf 10 150 Td {' '.join(f'({line}) Tj 0 -20 Td' for line in lines)} ET".encode())
    page.replace_contents(content)
    page.compress_content_streams()
    writer.write(file := io.BytesIO())
    return file.getvalue()


def build_png(comment):
    (metadata := PngImagePlugin.PngInfo()).add_text("Comment", comment)
    Image.new("RGB", (4, 4)).save(file := io.BytesIO(), "PNG", pnginfo=metadata)
    return file.getvalue()


def test_a_key_in_an_attachment_is_in_no_export(workspace, tmp_path):
    files = {
        "a.env": f"KEY={KEY}\nNAME=café".encode("utf-16"),
        "wrapped.pdf": build_pdf(f"Key: {KEY[:16]}", KEY[16:]),
        "clean.pdf": build_pdf("Nothing secret"),
        "a.png": build_png(KEY),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    turn = workspace.ask("Why?", ["chat/oak", "chat/elm"], attach=[tmp_path / name for name in files])
    workspace.opinions.vote(turn.notebook, turn.replies[0].cell, [turn.replies[0].id])
    for export in EXPORTS:
        assert KEY[:16] not in extract_all_text(workspace.exports.content(turn.notebook, export)), export
    for name in ("shared.html", "shared.json"):
        workspace.exports.save(turn.notebook, path := tmp_path / name)
        archive = read_native_file(path)
        [cell] = archive.tree.cells.values()
        assert {file.name: archive.blobs[file.digest] for file in cell.attachments} == {
            "a.env": "KEY=[key]\nNAME=café".encode(),
            "wrapped.pdf.txt": b"Key: [key]",
            "clean.pdf": files["clean.pdf"],
        }
        assert "[a.png is left out, because it contains a key]" in cell.text
        with Workspace(tmp_path / f"home-{name}") as colleague:
            assert [entry.prompts for entry in colleague.imports.run(path).imported] == [1]


def test_a_key_in_every_field_is_in_no_export(workspace):
    tree = store_archive(workspace, build_marked_notebook(lambda field: f"{field} {KEY}"))
    for export in EXPORTS:
        assert KEY not in extract_all_text(workspace.exports.content(tree.notebook.id, export)), export


def test_short_shadowed_and_encoded_keys_are_recognised(workspace, home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", '"sk-1234"')
    monkeypatch.setenv("GROQ_API_KEY", "not-needed")
    (home / "keys.json").write_text('{"chat": {"site": "https://old.invalid", "key": "pasted/key+0123456789"}}')
    secrets = ["sk-1234", KEY, ensure_token(home), "pasted%2Fkey%2B0123456789", r"pasted\/key+0123456789"]
    replace = build_replacer(load_redaction_rules(home).keys)
    assert replace(" ".join([*secrets, "not-needed"])) == "[key] " * len(secrets) + "not-needed"
    for prefix in ("", "a", "a:"):
        assert "[key]" in replace(b64encode(f"{prefix}{KEY}\n".encode()).decode())


@pytest.mark.parametrize("name", ["result.csv", "result.parquet"])
def test_a_key_is_not_in_a_saved_query_result(workspace, cli, tmp_path, name):
    workspace.ask(f"Is {KEY} valid?", "chat/oak")
    cli.run("sql", "SELECT text, [text] AS list, {'text': text} AS struct, 1 AS n FROM prompts", "-o", tmp_path / name)
    assert extract_all_text((tmp_path / name).read_bytes()).count("Is [key] valid?") == 3


def write_csv(*texts):
    return encode_table(pa.table({f"column{index}": [text] for index, text in enumerate(texts)}), "csv").decode(
        "utf-8-sig"
    )


@settings(max_examples=300, derandomize=True)
@given(
    st.lists(
        st.lists(st.sampled_from([*';,|\t\r\n" a', "=1", "+1", "-1", "@A", "- F(1)"]), max_size=6).map("".join),
        min_size=1,
        max_size=3,
    )
)
@example(["a;=1+1;b"])
def test_no_cell_is_a_formula_under_any_separator(texts):
    for separator in ",;\t|":
        rows = csv.reader(io.StringIO(write_csv(*texts), newline=""), delimiter=separator)
        assert [cell for row in rows for cell in row if cell.lstrip().startswith(tuple("=+-@"))] == []


def test_csv_keeps_markdown_and_quotes_other_separators():
    text = "Steps:\r\n- Back up (twice)!\n  + Check\n\n|a|b|\n|---|---|\nx = -1; y"
    assert [*csv.reader(io.StringIO(write_csv(text), newline=""))][1] == [text]
    assert write_csv("a;=1+1;b\x1b").endswith('"a;\'=1+1;b\ufffd"\r\n')


def render_markdown(text, options=pyromark.Options.ENABLE_TABLES):
    cell = Cell(notebook="n", parts=(Text(text=text),))
    tree = Tree(Notebook(title=text, verdict=text, system=text, tip=cell.id)).copy_with(cells=[cell])
    markdown = export_markdown(tree).decode()
    return markdown, pyromark.html(markdown, options=options)


MARKDOWN_FRAGMENTS = [
    *("[a](javascript:x)", "[a]( JaVa&#83;cript:x)", "[a](<data:text/html,x>)", "<vbscript:x>", "![a](javascript:x)"),
    *("[a][r]", "[r]", "\n\n[r]: javascript:x\n", "(javascript:x)", "|a|b|\n|-|-|\n|", "[", "]", "`", "|", "\\"),
    *("\n", "\t", "> ", "- ", "\x1b[2J", "\x9b", "\x0c", "\r"),
]


@settings(max_examples=400, derandomize=True)
@given(st.lists(st.sampled_from(MARKDOWN_FRAGMENTS), max_size=7).map("".join))
@example("\t[a](javascript:x)")
@example("|a|b|\n|-|-|\n|`|[a](javascript:x)`|")
def test_markdown_has_no_unsafe_link_and_no_control_character(text):
    for options in (pyromark.Options(0), pyromark.Options.ENABLE_TABLES):
        markdown, html = render_markdown(text, options)
        assert not re.findall("<a |<img", html) + re.findall("[\x1b\x9b\x0c]|\r(?!\n)", markdown)


def test_markdown_keeps_safe_links_and_code():
    html = render_markdown("[a](https://a.invalid) <b@c.invalid> `[d](javascript:x)`")[1]
    for expected in ('href="https://a.invalid"', 'href="mailto:b@c.invalid"', "<code>[d](javascript:x)</code>"):
        assert expected in html


@pytest.mark.parametrize("kind", ["json", "html"])
def test_an_export_printed_to_a_terminal_has_no_control_character(workspace, home, provider, kind):
    provider.set_responses("oak", MockResponse("Before \x1b]0;title\x07 \x9b2J after"))
    notebook = workspace.ask("Hi", ["chat/oak", "chat/elm"]).notebook
    example_runner, writer = pty.openpty()
    options = ("--format", kind, *["--blind"] * (kind == "html"))
    with (
        CommandRunner(home).start("export", notebook, "-o", "-", *options, stdout=writer),
        os.fdopen(example_runner, "rb", 0) as terminal,
    ):
        os.close(writer)
        output = b""
        # Linux signals the end of a terminal with EIO.
        with suppress(OSError):
            while chunk := terminal.read(65536):
                output += chunk
    assert "\ufffd2J after" in output.decode()
    assert not re.findall("[\x1b\x07\x9b]", output.decode())


def test_a_shared_page_omits_the_hash_of_a_private_url(workspace, home, provider):
    gateway = '[connections.gateway]\nprovider = "custom"\nbase_url = "https://llm.corp.invalid/v1"\ndiscover = false'
    write_config(home, provider, bottom=gateway)
    link = discover_connections(ConfigFile(home / "config.toml").read(), {})[0]["gateway"]
    origin = Model(connection=link.connection, id="oak", name="oak", context_window=0).origin
    archive = build_marked_notebook()
    replies = [reply.copy_with(origin=origin) for reply in archive.tree.replies.values()]
    tree = store_archive(workspace, replace(archive, tree=archive.tree.copy_with(replies=replies)))
    assert origin.endpoint not in extract_all_text(workspace.exports.content(tree.notebook.id, Export("html")))
    assert origin.endpoint.encode() in workspace.exports.content(tree.notebook.id, Export("json"))


def test_a_cell_is_exported_by_its_number_on_the_page(workspace, home):
    notebook = workspace.ask("First prompt", "chat/oak").notebook
    workspace.notebooks.add_note(notebook, "A private note")
    workspace.ask("Second prompt", notebook=notebook)
    assert "[2] Second prompt" in CommandRunner(home).run("show", notebook)[0]
    markdown, _ = CommandRunner(home).run("export", notebook, "--cell", "2", "--format", "markdown", "-o", "-")
    assert "Second prompt" in markdown and "A private note" not in markdown


def test_bit_and_bignum_are_written_as_their_digits(workspace):
    query = """SELECT '101'::BIT AS a, -5::BIGNUM AS a, {'BIT': ['1'::BIT]} AS "n""d", 'BIT'::ENUM('BIT') AS e"""
    assert workspace.costs.query(query).to_pylist() == [{"a": "101", "a_2": "-5", 'n"d': {"BIT": ["1"]}, "e": "BIT"}]


def test_a_key_is_redacted_in_blobs_enums_and_column_names(workspace):
    table = workspace.costs.query(f"""SELECT '{KEY}'::BLOB AS b, '{KEY}'::ENUM('{KEY}') AS e, 1 AS "{KEY}" """)
    assert workspace.exports.redact_table(table).to_pylist() == [{"b": b"[key]", "e": "[key]", "[key]": 1}]
