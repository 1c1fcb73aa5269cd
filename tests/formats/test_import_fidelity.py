"""Exports are imported as their author saw them, and an invalid entry does not affect the others."""

import json
import random

import pytest

from branchbook import InputError, Workspace
from branchbook.core import json_stream
from tests.formats.fixtures import exports
from tests.formats.fixtures.exports import PNG, build_node, write_json, write_zip


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("home")) as workspace:
        yield workspace


def import_trees(workspace, path):
    return [workspace.notebooks.get(entry.notebook) for entry in workspace.imports.run(path).imported]


def build_claude_chat(name, prompt_blocks=(), reply="Answer"):
    messages = [
        {"uuid": f"{name}-1", "sender": "human", "text": "Question", "content": list(prompt_blocks)},
        {"uuid": f"{name}-2", "sender": "assistant", "text": reply},
    ]
    return {"uuid": name, "name": f"Chat {name}", "chat_messages": messages}


CORRUPTIONS = {
    "stray quote": lambda text: text.replace("Chat ", 'Chat "', 1),
    "missing quote": lambda text: text.replace('Question"', "Question", 1),
    "invalid escape": lambda text: text.replace("Question", r"C:\q", 1),
    "raw line break": lambda text: text.replace("Question", "one\ntwo", 1),
    "missing comma": lambda text: text.replace('"human",', '"human"', 1),
    "missing brace": lambda text: text[:-1],
    "missing bracket": lambda text: "".join(text.rsplit("]", 1)),
    "truncated": lambda text: text[: text.index("Question") + 3],
    "not JSON": lambda text: "undefined",
}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_only_the_invalid_entry_is_skipped(workspace, tmp_path, monkeypatch, corruption, indent):
    monkeypatch.setattr(json_stream, "_CHUNK_SIZE", 97)
    broken_indexes = {0, 5} if corruption == "not JSON" else {0, 3, 4}
    entries = [json.dumps(build_claude_chat(str(index)), indent=indent) for index in range(7)]
    entries = [CORRUPTIONS[corruption](text) if n in broken_indexes else text for n, text in enumerate(entries)]
    for template in ("[%s]", '{"version": 1, "conversations": [%s]\n}'):
        path = write_json(tmp_path / "c.json", template % (",\n" if indent else ",").join(entries))
        contents = workspace.imports.look(path).wait()
        assert [entry.title for entry in contents.entries] == [f"Chat {n}" for n in range(7) if n not in broken_indexes]
        assert [skipped.reason.split()[2] for skipped in contents.skipped] == [
            str(n + 1) for n in sorted(broken_indexes)
        ]


def test_one_deleted_character_never_loses_other_entries(workspace, tmp_path):
    generator = random.Random(3)
    entries = [json.dumps(build_claude_chat(str(index))) for index in range(4)]
    for index in generator.sample(range(len(entries[1])), 60):
        broken_entry = entries[1][:index] + entries[1][index + 1 :]
        path = write_json(tmp_path / "c.json", f"[{', '.join([entries[0], broken_entry, *entries[2:]])}]")
        titles = {entry.title for entry in workspace.imports.look(path).wait().entries}
        assert titles >= {"Chat 0", "Chat 2", "Chat 3"}, broken_entry


def test_truncated_jsonl_list_does_not_absorb_the_next_line(workspace, tmp_path):
    lines = [json.dumps([{"role": "user", "content": word}, {"role": "assistant", "content": "Yes"}]) for word in "ab"]
    contents = workspace.imports.look(write_json(tmp_path / "c.jsonl", f"{lines[0][:-5]}\n{lines[1]}")).wait()
    assert ([entry.title for entry in contents.entries], len(contents.skipped)) == (["a", "b"], 1)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_encoding_is_detected_after_megabytes_of_ascii(workspace, tmp_path, encoding):
    prompt = "Où est la marée? Très près du café."
    chats = [{"messages": [{"role": "user", "content": text}]} for text in ("plain text " * 300_000, prompt)]
    (path := tmp_path / "c.json").write_text(json.dumps(chats, ensure_ascii=False), encoding)
    assert workspace.imports.look(path).wait().entries[1].title == prompt


def test_utf8_is_detected_wherever_a_chunk_splits_a_character(workspace, tmp_path, monkeypatch):
    prompt = "日本語のテキスト" * 7
    (path := tmp_path / "c.json").write_text(
        json.dumps([{"role": "user", "content": prompt}], ensure_ascii=False), "utf-8"
    )
    for chunk_size in range(28, 46):
        monkeypatch.setattr(json_stream, "_CHUNK_SIZE", chunk_size)
        assert workspace.imports.look(path).wait().entries[0].title == prompt


def test_claude_hidden_blocks_and_citation_tags_are_removed(workspace, tmp_path):
    blocks = [{"type": "injected_prompt_block", "prompt": "Memory"}, {"type": "voice_note", "text": "Spoken"}]
    chat = build_claude_chat("hidden", blocks, 'It is <cite index="1-2">high tide</cite>.')
    (tree,) = import_trees(workspace, write_json(tmp_path / "c.json", [chat]))
    assert [(part.type, part.text) for part in tree.active_branch[0].parts] == [("text", "Spoken")]
    assert [reply.text for reply in tree.replies.values()] == ["It is high tide."]


def test_chatgpt_directives_are_removed_outside_code(workspace, tmp_path):
    code = '```md\n:::writing{id="1"}\n:::\n```\n:::note\nKept\n:::'
    reply = f'Done.:contentReference[oaicite:0]{{index=0}}\n:::writing{{id="1" subject="Gate"}}\nDear Sam\n:::\n{code}'
    chat = exports.build_chatgpt_chat(
        "directives", q=build_node(None, "user", ":::writing{}"), a=build_node("q", "assistant", reply)
    )
    (tree,) = import_trees(workspace, write_json(tmp_path / "c.json", [chat]))
    assert tree.active_branch[0].text == ":::writing{}"
    assert [reply.text for reply in tree.replies.values()] == [f"Done.\n**Gate**\n\nDear Sam\n{code}"]


def build_activity(title, minute, *replies, **fields):
    record = {"header": "Gemini Apps", "title": title, "time": f"2026-03-01T09:{minute:02}:00.000Z"}
    return record | {"safeHtmlItem": [{"html": html} for html in replies], **fields}


def test_gemini_takeout_is_imported_from_its_zip(workspace, tmp_path):
    url, asset = "https://gemini.google.com/app/7b00aa", "pier-0123456789abcdef.png"
    html = '<h2>Tides</h2><ul><li><b>x_1</b> &lt; 2</li></ul><pre><code class="language-py">if a:\n  b</code></pre>'
    activities = [
        build_activity("送信したメッセージ: 潮", 9, "<p>はい</p>", header="Gemini アプリ"),
        build_activity("Gave feedback: Good response", 3),
        build_activity("Prompted Note: and then?", 2, "<p>First try</p>", "<p>Second try</p>", titleUrl=url),
        build_activity("Prompted Tides?", 1, html, titleUrl=url, subtitles=[{"name": "-  pier.png", "url": asset}]),
    ]
    files = {
        "Takeout/My Activity/Search/MyActivity.json": [{"header": "Search", "title": "Searched", "time": "2026"}],
        "Takeout/My Activity/Gemini Apps/MyActivity.json": activities,
        f"Takeout/My Activity/Gemini Apps/{asset}": PNG,
    }
    report = workspace.imports.run(path := write_zip(tmp_path / "takeout.zip", files))
    assert report.summary == "Imported 2 conversations: 3 prompts, 4 replies. Skipped: 1."
    assert not report.skipped[0].broken
    thread, single = (workspace.notebooks.get(entry.notebook) for entry in report.imported)
    assert [cell.text for cell in (*thread.active_branch, *single.active_branch)] == ["Tides?", "Note: and then?", "潮"]
    assert [file.name for file in thread.active_branch[0].attachments] == ["pier.png"]
    markdown = "## Tides\n\n- **x_1** < 2\n\n```py\nif a:\n  b\n```"
    assert [reply.text for reply in thread.replies.values()] == [markdown, "First try", "Second try"]
    assert workspace.imports.run(path).imported == []


def test_takeout_in_html_format_is_refused_with_the_remedy(workspace, tmp_path):
    path = write_zip(tmp_path / "takeout-001.zip", {"Takeout/My Activity/Gemini Apps/MyActivity.html": b"<html>"})
    with pytest.raises(InputError, match="Gemini Apps as JSON"):
        workspace.imports.run(path)


def test_each_llm_reply_keeps_its_system_prompt(workspace, tmp_path):
    rows = [
        {"id": str(index), "conversation_id": "systems", "prompt": "Hi", "response": "Hello", "system": system}
        for index, system in enumerate([None, "Be brief.", None, "Use French."])
    ]
    [tree] = import_trees(workspace, write_json(tmp_path / "logs.json", json.dumps(rows)))
    assert tree.notebook.system == "Use French."
    assert [reply.settings.system for reply in tree.replies.values()] == ["", "Be brief.", "Be brief.", "Use French."]


def test_legacy_encoding_is_reported_and_can_be_overridden(workspace, tmp_path):
    prompt = "Où est le café, près de la gare? Réponds en français."
    text = json.dumps([{"role": "user", "content": prompt}], ensure_ascii=False)
    path = tmp_path / "chat.json"
    path.write_bytes(text.encode("cp1252"))
    [notice] = workspace.imports.look(path).wait().notices
    assert notice.startswith("chat.json: The encoding was detected as cp1252")
    assert workspace.imports.run(path).notices == [notice]

    report = workspace.imports.run(path, encoding="cp1251")
    assert (report.imported[0].title, report.notices) == (prompt.encode("cp1252").decode("cp1251"), [])
    with pytest.raises(InputError, match="'base64' is not a text encoding"):
        workspace.imports.run(path, encoding="base64")
    for content in (text.encode(), text.encode("utf-16"), text.encode("ascii", errors="ignore")):
        path.write_bytes(content)
        assert workspace.imports.look(path).wait().notices == []


def test_only_the_deeply_nested_entry_is_skipped(workspace, tmp_path):
    first, last = (json.dumps(build_claude_chat(name)) for name in "ab")
    path = write_json(tmp_path / "c.json", f'[{first}, {{"x": {"[" * 200_000}{"]" * 200_000}}}, {last}]')
    contents = workspace.imports.look(path).wait()
    assert ([entry.title for entry in contents.entries], len(contents.skipped)) == (["Chat a", "Chat b"], 1)


def test_erased_conversation_with_no_reply_is_not_imported_again(workspace, tmp_path):
    path = write_json(tmp_path / "chat.json", json.dumps([{"role": "user", "content": "An unanswered prompt"}]))
    for revive in (False, True):
        [entry] = workspace.imports.run(path, revive=revive).imported
        workspace.notebooks.erase(entry.notebook)
        report = workspace.imports.run(path)
        assert (report.imported, [unchanged.presence for unchanged in report.unchanged]) == ([], ["erased"])
