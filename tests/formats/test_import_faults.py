"""Invalid, unusual or oversized files are rejected or skipped, without a crash or silent data loss."""

import json
import random
import zipfile
from copy import deepcopy
from io import StringIO

import pytest

from branchbook import InputError, Workspace
from branchbook.core import json_stream
from branchbook.formats.importers import limits
from branchbook.providers.history.builder import build_history
from tests.formats.fixtures import exports
from tests.formats.fixtures.exports import build_node, build_short_chat, write_json, write_zip


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("home")) as workspace:
        yield workspace


def run_import(workspace, path):
    report = workspace.imports.run(path)
    return len(report.imported) + len(report.unchanged), [entry.reason for entry in report.skipped]


def test_each_broken_conversation_is_skipped_with_its_reason(workspace, tmp_path):
    loop = exports.build_chatgpt_chat(
        "loop", title="Loop", q=build_node("a", "user", "Hi"), a=build_node("q", "assistant", "Ho")
    )
    chats = [
        None,
        {"title": "Odd", "mapping": []},
        build_short_chat("a"),
        loop,
        exports.build_chatgpt_chat("empty", title="Empty"),
    ]
    report = workspace.imports.run(write_json(tmp_path / "c.json", [*chats, build_short_chat("b")]))
    assert len(report.imported) == 2
    assert [(entry.reason, entry.broken) for entry in report.skipped] == [
        ("c.json, entry 1: it has no messages in any known form.", True),
        ('"Odd" (c.json, entry 2): its mapping is not an object.', True),
        ('"Loop" (c.json, entry 4): its messages\' parent links form a cycle.', True),
        ('"Empty" (c.json, entry 5): it is empty.', False),
    ]


def test_invalid_line_and_truncated_tail_are_skipped(workspace, tmp_path):
    valid_lines = [json.dumps({"messages": [{"role": "user", "content": word}]}) for word in "ab"]
    count, reasons = run_import(
        workspace,
        write_json(tmp_path / "l.jsonl", "\n".join(["oops", valid_lines[0], valid_lines[0][:-9], valid_lines[1]])),
    )
    assert (count, [reason.split(" (")[0][-6:] for reason in reasons]) == (2, ["line 1", "line 3"])
    count, [reason] = run_import(
        workspace, write_json(tmp_path / "c.json", json.dumps([build_short_chat("c"), build_short_chat("d")])[:-50])
    )
    assert count == 1 and "cut short" in reason


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, zipfile.ZIP_ZSTANDARD])
def test_corrupt_zip_member_is_rejected_for_every_compression_method(workspace, tmp_path, method):
    path, name = tmp_path / "c.zip", "conversations.json"
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr(name, json.dumps([build_short_chat("packed")]))
    data = bytearray(path.read_bytes())
    start = data.index(name.encode()) + len(name) + 4
    data[start : start + 8] = b"\xff" * 8
    path.write_bytes(data)
    with pytest.raises(InputError, match="damaged or unreadable"):
        workspace.imports.run(path)


def test_json_with_comments_and_code_fences_is_imported(workspace, tmp_path):
    messages = [
        {"role": " User", "content": "Pasted"},
        {"role": "ASSISTANT", "content": "Yes", "usage": {"input_tokens": "7"}},
    ]
    report = workspace.imports.run(
        write_json(tmp_path / "m", f"// Saved today\n```json\n  {json.dumps(messages)}\n```\n")
    )
    [reply] = workspace.notebooks.get(report.imported[0].notebook).replies.values()
    assert (reply.text, reply.usage.input_tokens, report.skipped) == ("Yes", 7, [])


def test_unknown_role_is_reported(workspace, tmp_path):
    chats = [
        build_short_chat("role", odd=build_node("a", "narrator", "Meanwhile")),
        {"chat_messages": [{"sender": "narrator", "text": "Meanwhile"}]},
        {"history": {"messages": {"a": {"role": "narrator", "content": "Meanwhile"}}}},
        {"messages": [{"role": "narrator", "content": "Meanwhile"}]},
    ]
    count, reasons = run_import(workspace, write_json(tmp_path / "c", chats))
    assert (count, ['unknown role "narrator"' in reason for reason in reasons]) == (0, [True] * 4)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_any_usual_encoding_gives_the_same_text(workspace, tmp_path, encoding):
    text = "Où est la marée? Très près du café."
    (path := tmp_path / "m").write_text(json.dumps([{"role": "user", "content": text}], ensure_ascii=False), encoding)
    assert workspace.imports.look(path).wait().entries[0].title == text


def test_half_a_surrogate_pair_and_deep_arguments_are_kept_as_text(workspace, tmp_path):
    call = {"function": {"name": "deep", "arguments": json.loads('{"a":' * 300 + "1" + "}" * 300)}}
    messages = [{"role": "user", "content": "Half \ud83d"}, {"role": "assistant", "tool_calls": [call]}]
    tree = workspace.notebooks.get(workspace.imports.run(write_json(tmp_path / "m", messages)).imported[0].notebook)
    assert tree.active_branch[0].text == "Half \ufffd"
    assert tree.get_answers(tree.notebook.tip)[0].tool_calls[0].malformed.startswith('{"a": {"a"')


def test_parsed_values_are_independent_of_chunk_size(monkeypatch):
    values = [build_short_chat("é"), {"a": [True, None, -1.5e-7, 'q"\\\U0001f30a']}, []]
    for size in range(1, 40):
        monkeypatch.setattr(json_stream, "_CHUNK_SIZE", size)
        for text in (json.dumps(values, indent=1), "\n".join(map(json.dumps, values[:2])) + "\n[[]]"):
            assert [record.value for record in json_stream.JsonStream(StringIO(text))] == values


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("", "it is empty"),
        ("name,age\nAda,36", "not valid at line 1.*ChatGPT.*LangChain"),
        ({"hello": "world"}, "format is not known.*Open WebUI"),
        ("[" * 3_000_000, "nested too deeply"),
        ("[1" + "0" * 5000 + "]", "number is too long"),
        ("[" + "1," * 2_000_000 + "1]", "format is not known"),
        ({"data_files": [{"export_url": "https://example.org/zip"}]}, "only lists downloads"),
        ("PK\x03\x04 and no more", "damaged or incomplete zip"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_file_with_nothing_to_import_is_refused(workspace, tmp_path, content, text):
    with pytest.raises(InputError, match=text):
        workspace.imports.run(write_json(tmp_path / "file", content))
    assert not workspace.imports.can_import(tmp_path / "file")


def test_a_missing_file_is_refused_alone_and_skipped_among_others(workspace, tmp_path):
    with pytest.raises(InputError, match="Cannot read"):
        workspace.imports.run(tmp_path / "absent")
    count, [reason] = run_import(workspace, [tmp_path / "absent", write_json(tmp_path / "c", build_short_chat("e"))])
    assert count == 1 and "absent" in reason


def test_error_names_the_exceeded_limit(workspace, tmp_path, monkeypatch):
    chats = [build_short_chat("long", q2=build_node("a", "user", "x" * 3_000_000))]
    path = write_json(tmp_path / "c.json", chats)
    archive = write_zip(tmp_path / "c.zip", {"conversations.json": chats, "other": b""})
    for limit, file, text in [
        ("SMALL_ZIP_BYTES", archive, "times its size"),
        ("MAX_FILES", archive, "files"),
        ("MAX_TEXT_BYTES", path, "GB of conversations"),
        ("MAX_RECORD_CHARACTERS", path, "over the limit"),
        ("MAX_LOG_ROWS", write_json(tmp_path / "logs", exports.LLM_LOGS), "rows"),
    ]:
        with monkeypatch.context() as patch, pytest.raises(InputError, match=text):
            patch.setattr(limits, limit, 1)
            workspace.imports.run(file)
    monkeypatch.setattr(limits, "MAX_MESSAGES", 2)
    assert "over 2 messages" in run_import(workspace, path)[1][0]


ODD_VALUES = [
    None,
    True,
    -1,
    10**30,
    1e308,
    float("nan"),
    "",
    " ",
    "q",
    "root",
    "\ud800",
    "tool",
    "data:,=",
    [],
    [[]],
    [{}],
    {},
]
ODD_VALUES += [
    {"type": []},
    [{"type": "tool_result"}],
    [{"type": "tool_use"}],
    "9999-12-31T23:59:59-23:00",
    "user",
    "assistant",
]


def mutate_json(rng, content):
    root = [deepcopy(content)]
    for _ in range(rng.randint(1, 4)):
        slots, stack = [], [root]
        while stack:
            parent = stack.pop()
            for key in parent if isinstance(parent, dict) else range(len(parent)):
                slots.append((parent, key))
                stack += [parent[key]] if isinstance(parent[key], dict | list) else []
        (parent, key), (other, other_key) = rng.choice(slots), rng.choice(slots)
        if rng.random() < 0.2 and parent is not root:
            del parent[key]
        else:
            parent[key] = deepcopy(rng.choice(ODD_VALUES) if rng.random() < 0.8 else other[other_key])
    return root[0]


def fuzz_imports(workspace, directory, seed, rounds):
    """Mutants of every format, and zips with a byte changed. Returns how many notebooks came of them."""
    rng, paths = random.Random(seed), []
    zip_bytes = exports.write_chatgpt_zip(directory / "whole.zip").read_bytes()
    for number in range(rounds):
        paths += [
            write_json(directory / f"{name}{number}", mutate_json(rng, content))
            for name, content in exports.EVERY_FORMAT.items()
        ]
        offset = rng.randrange(len(zip_bytes))
        paths.append(directory / f"{number}.zip")
        paths[-1].write_bytes(zip_bytes[:offset] + rng.randbytes(1) + zip_bytes[offset + 1 :])
    notebooks = {entry.notebook for entry in workspace.imports.run(paths).imported}
    for tree in map(workspace.notebooks.get, sorted(notebooks)):
        assert tree.active_branch and all(build_history(tree, reply).messages for reply in tree.replies.values())
    return len(notebooks)


def test_mutated_exports_are_imported_skipped_or_refused(workspace, tmp_path):
    assert fuzz_imports(workspace, tmp_path, seed=1, rounds=10) > 20
