"""The notebook file and the shared page, written and read back."""

import base64
import gzip
import json
import re

import jsonschema
import pytest
from hypothesis import given, settings

from branchbook import InputError
from branchbook.formats.exporters.html import export_html
from branchbook.formats.exporting import Export
from branchbook.formats.importers import native_formats
from branchbook.formats.importers.native_formats import read_native_file
from branchbook.formats.notebook_file import build_notebook_schema, encode_notebook
from tests.support import ROOT
from tests.support.factories.exports import build_marked_notebook, generate_notebooks, get_contents, store_archive
from tests.support.factories.notebooks import create_long_notebook

SCHEMA = json.loads((ROOT / "docs" / "notebook.schema.json").read_text("utf-8"))
ARCHIVE = build_marked_notebook(lambda field: f"{field} près du café, à 5 €")
VOTES = {
    "branchbook": "votes",
    "version": 1,
    "notebook": "n",
    "voter": " Zoë ",
    "votes": [{"cell": "c", "among": ["a", "b"], "best": ["b"], "blind": True, "created": "2026-05-01T10:00:00Z"}],
}


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "any name"

    def read_content(content):
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return read_native_file(path)

    return read_content


@pytest.fixture(scope="module")
def page():
    return export_html(ARCHIVE, {})


def test_the_documented_schema_is_that_of_the_types():
    assert build_notebook_schema() == SCHEMA, "python -m branchbook.formats.notebook_file > docs/notebook.schema.json"
    jsonschema.validate(json.loads(encode_notebook(ARCHIVE)), SCHEMA)


@settings(max_examples=25)
@given(generate_notebooks())
def test_any_notebook_round_trips_through_json_and_html(read_content, archive):
    encoded = encode_notebook(archive)
    jsonschema.Draft202012Validator(SCHEMA).validate(json.loads(encoded))
    assert get_contents(read_content(encoded)) == get_contents(archive)
    assert get_contents(read_content(export_html(archive, {}))) == get_contents(archive)


def test_a_stored_notebook_is_exported_to_json_without_loss(workspace, read_content):
    tree = store_archive(workspace, ARCHIVE)
    assert get_contents(read_content(workspace.exports.content(tree.notebook.id, Export("json")))) == get_contents(
        ARCHIVE
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("is_reversed", [False, True])
def test_reformatted_and_reencoded_json_is_read(read_content, encoding, is_reversed):
    document = dict(sorted(json.loads(encode_notebook(ARCHIVE)).items(), reverse=is_reversed))
    # The padding puts the last key beyond the start of the file, where the format is looked for first.
    body, separator, last_member = json.dumps(document, indent=1, ensure_ascii=False).rpartition('\n "')
    text = f"\n{body}{' ' * 200_000}{separator}{last_member}"
    assert len(text) > 200_000
    assert get_contents(read_content(text.replace("\n", "\r\n").encode(encoding))) == get_contents(ARCHIVE)


def test_reformatted_html_is_read(read_content, page):
    text = page.decode().replace('<script type="application/gzip" id="bb-notebook">', "<SCRIPT\n id=bb-notebook>\n  ")
    text = "<!-- saved from url=(0014)about:internet -->\n" + text.replace('" href="', '"\n href="')
    assert get_contents(read_content(text.replace("\n", "\r\n").encode("utf-16"))) == get_contents(ARCHIVE)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"[1]",
        b"\x89PNG",
        b"<html><p>data-branchbook",
        {"a": '"branchbook": "votes"'},
        {"a": {"branchbook": "votes"}},
    ],
)
def test_other_files_are_not_detected_as_native(read_content, content):
    assert read_content(content) is None


def test_a_huge_file_of_another_kind_is_not_read(tmp_path):
    with (path := tmp_path / "huge.json").open("wb") as file:
        file.write(b'{"conversations": [')
        file.truncate(2**34)
    assert read_native_file(path) is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document: document | {"version": 3, "new": 1}, "newer Branchbook.*version 3.*Upgrade"),
        (lambda document: document | {"cells": document["cells"] * 2}, "is used twice"),
        (lambda document: document | {"replies": [{"id": "x"}]}, r"replies\.0\.notebook: Field required"),
        (lambda document: document | {"files": {"a": "***"}}, "not valid base64"),
        (lambda document: json.dumps(document).encode()[:900], "cut short"),
        (lambda _: b'{"branchbook": "notebook", "a": ' + b"[" * 100_000, "nested too deeply"),
        (lambda _: VOTES | {"voter": " "}, 'The "voter"'),
        (lambda _: VOTES | {"votes": [VOTES["votes"][0] | {"judge": "x"}]}, "judge: Extra inputs"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read_content, change, message):
    with pytest.raises(InputError, match=message):
        read_content(change(json.loads(encode_notebook(ARCHIVE))))


def test_a_damaged_page_is_refused_with_its_cause(read_content, page, monkeypatch):
    def embed_notebook(encoded):
        return re.sub(rb'(?<=id="bb-notebook">)[^<]*', encoded, page[: page.index(b'id="bb-deferred"')])

    with pytest.raises(InputError, match="is missing"):
        read_content(page[:30_000])
    with pytest.raises(InputError, match="cannot be unpacked"):
        read_content(embed_notebook(b"AAAA"))
    monkeypatch.setattr(native_formats, "MAX_NATIVE_FILE_BYTES", 2**20)
    with pytest.raises(InputError, match="over the limit of 1 MB"):
        read_content(embed_notebook(base64.b64encode(gzip.compress(b" " * 2**21))))


def test_a_votes_file_gives_named_votes(read_content):
    [vote] = read_content(VOTES)
    assert (vote.notebook, vote.key, vote.best, vote.blind) == ("n", ("c", "Zoë", ""), ("b",), True)


def test_a_page_is_small_and_holds_an_attachment_once(workspace, page):
    image = base64.b64encode(ARCHIVE.blobs[next(iter(ARCHIVE.tree.cells.values())).attachments[0].digest])
    assert page.count(image) == 1
    notebook = create_long_notebook(workspace, 50, ["chat/oak", "chat/elm", "chat/yew", "chat/ash"])
    assert len(workspace.exports.content(notebook, Export())) < 2_500_000
