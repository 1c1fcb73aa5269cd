"""The content that each reader preserves, and each format's edge cases."""

import json
from copy import deepcopy
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from branchbook import Workspace
from branchbook.core.model import Connection, Model
from branchbook.core.usage import Usage
from branchbook.providers.catalog.providers import get_providers
from branchbook.providers.history.adapt import adapt_history
from tests.formats.fixtures import exports
from tests.formats.fixtures.exports import PNG, build_node, write_json


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("home")) as workspace:
        yield workspace


@pytest.fixture
def import_trees(workspace, tmp_path):
    def import_content(content, name="export.json"):
        report = workspace.imports.run(content if hasattr(content, "exists") else write_json(tmp_path / name, content))
        assert report.skipped == []
        return [workspace.notebooks.get(item.notebook) for item in (*report.imported, *report.unchanged)]

    return import_content


def list_active_branch(tree):
    """Each prompt on the selected branch, with the attempts in each of its lanes."""
    return [
        (cell.text, [[reply.text for reply in lane.attempts] for lane in tree.get_columns(cell.id)])
        for cell in tree.active_branch
    ]


def test_chatgpt_branches_come_from_parent_links(import_trees):
    [tree] = import_trees(exports.build_branched_chat())
    assert list_active_branch(tree) == [
        ("When is low tide?", [["At noon.", "Around twelve."]]),
        ("And tomorrow?", [["At one."]]),
    ]
    assert [cell.text for cell in tree.get_children(None)] == ["When is low tide?", "When is high tide?"]
    assert tree.get_reply(tree.active_branch[1].joined).text == "At noon."
    assert tree.notebook.system == "I sail.\n\nBe brief."
    models = {reply.text: reply.model for reply in tree.replies.values()}
    assert (models["At noon."], models["At one."]) == ("from ChatGPT/gpt-4o", "from ChatGPT/gpt-5")
    assert tree.active_branch[0].created == datetime.fromtimestamp(exports.START_TIMESTAMP + 1.5, UTC)
    assert {(reply.usage, reply.cost.source, reply.imported) for reply in tree.replies.values()} == {
        (None, "unknown", True)
    }
    assert [cell.id for cell in tree.cells.values()] == sorted(tree.cells)


def test_a_chatgpt_zip_in_parts_keeps_files_tools_and_voice(workspace, import_trees, tmp_path):
    tree = next(
        tree for tree in import_trees(exports.write_chatgpt_zip(tmp_path / "export")) if tree.notebook.title == "Sum it"
    )
    prompt_cell, spoken = tree.active_branch
    assert [(file.type, file.name) for file in prompt_cell.attachments] == [
        ("image", "chart.png"),
        ("text_file", "notes.txt"),
    ]
    assert [(part.kind, part.text) for part in prompt_cell.parts if part.type == "unknown"] == [
        ("image", "(not in the export)")
    ]
    call, answer = tree.get_answers(prompt_cell.id)
    assert (call.reasoning, call.tool_calls[0].arguments) == ("Plan\n\nRun the sum.", {"code": "print(2 + 2)"})
    [result] = answer.tool_results
    assert (result.call_id, result.name, result.text) == (call.tool_calls[0].id, "python", "4")
    assert workspace._store.blobs.get([result.images[0].digest]) == {result.images[0].digest: PNG}
    assert answer.text == "Four, in Leith ([Sums](https://example.org/sums))."
    assert (spoken.text, len(spoken.parts), tree.get_answers(spoken.id)[0].status) == ("Thanks", 1, "stopped")


def test_directory_import_reads_only_asset_files(import_trees, tmp_path):
    uploads = [{"id": "file-Notes0001", "name": "notes.txt"}, {"id": "diary", "name": "diary.txt"}, {"id": "../diary"}]
    write_json(
        tmp_path / "conversations.json",
        [exports.build_chatgpt_chat("folder", q=build_node("root", "user", "Hi", attachments=uploads))],
    )
    write_json(tmp_path / "file-Notes0001-notes.txt", "two and two")
    write_json(tmp_path / "diary.txt", "private")
    assert [file.name for file in import_trees(tmp_path)[0].active_branch[0].attachments] == ["notes.txt"]


def test_a_result_without_its_call_and_a_reply_without_its_prompt_are_kept(import_trees):
    nodes = {
        "t": build_node("root", "tool", "File text"),
        "blank": build_node("t", "tool", ""),
        "a": build_node("blank", "assistant", "Hi"),
    }
    [tree] = import_trees(exports.build_chatgpt_chat("stray", **nodes))
    call, answer = tree.replies.values()
    assert list_active_branch(tree) == [("", [["Hi"]])]
    assert [(result.call_id, result.text) for result in answer.tool_results] == [(call.tool_calls[0].id, "File text")]


def test_old_claude_exports_are_sorted_and_their_tags_parsed(import_trees):
    [tree] = import_trees([exports.CLAUDE_OLD])
    artifact = 'Here:\n\n**Bell**\n\n```python\nprint("<b>")\n```\n\nDone.'
    assert list_active_branch(tree) == [("First", [["One\n"]]), ("Second", [[artifact]])]
    first, second = tree.replies.values()
    assert (first.model, first.parts[-1].type, second.reasoning) == (
        "from Claude.ai/unknown model",
        "unknown",
        "Worth keeping.",
    )
    assert [file.name for file in tree.active_branch[0].attachments] == ["a.rs"]


def test_claude_calls_and_results_in_one_message_become_steps(import_trees):
    [tree] = import_trees(exports.CLAUDE)
    assert list_active_branch(tree) == [("Tides?", [["At noon.", ""]])]
    for last in tree.get_columns(tree.notebook.tip)[0].attempts:
        step, _ = tree.get_steps(last)
        assert (step.text, step.model) == ("Looking.", "from Claude.ai/claude-opus-5-6")
        assert [(result.call_id, result.text) for result in last.tool_results] == [(step.tool_calls[0].id, "Noon")]
    assert tree.get_reply(tree.notebook.joined).text == "At noon."


def test_open_webui_models_are_lanes_and_regenerations_attempts(import_trees):
    [tree] = import_trees([exports.OPEN_WEBUI])
    assert list_active_branch(tree) == [
        ("Tides?", [["Noon.", "Twelve."], ["Noon, it says."]]),
        ("Sure?", [[""], ["Yes."]]),
    ]
    by_text = {reply.text: reply for reply in tree.replies.values()}
    step, last = tree.get_steps(by_text["Noon, it says."])
    assert (step.reasoning, step.tool_calls[0].arguments, last.tool_results[0].text) == ("1 < 2", {"pier": 1}, "Noon")
    assert (by_text["Noon."].usage, by_text["Twelve."].usage.input_tokens) == (None, 9)
    assert (by_text["Twelve."].cost.usd, by_text["Yes."].timing.total_ms) == (Decimal("0.5"), 2000)
    assert tree.get_answers(tree.notebook.tip)[0].error.message == "Too many requests"
    assert (tree.active_branch[1].joined, tree.notebook.joined) == (last.id, by_text["Yes."].id)
    assert (tree.notebook.system, tree.active_branch[0].attachments[0].type) == ("Be brief.", "image")


def test_open_webui_pointing_at_a_fragment_selects_the_newest_message(import_trees):
    chat = deepcopy(exports.OPEN_WEBUI["chat"])
    chat["history"]["currentId"] = "fragment"
    chat["history"]["messages"]["edit"] = {"role": "user", "content": "Moon?", "timestamp": exports.START_TIMESTAMP + 9}
    assert list_active_branch(import_trees(chat)[0]) == [("Moon?", [])]


def test_librechat_side_by_side_parts_become_lanes(import_trees):
    [tree] = import_trees(exports.LIBRECHAT)
    assert list_active_branch(tree) == [("Tides?", [["Noon."], ["Twelve."]]), ("Sure?", [[""]])]
    left, right = (column.latest for column in tree.get_columns(tree.active_branch[0].id))
    assert (left.model, right.model) == ("from LibreChat/gpt-5", "from LibreChat/qwen3:14b")
    assert (tree.get_steps(left)[0].reasoning, left.tool_results[0].text, left.usage) == ("Hm.", "Noon", None)
    assert tree.get_answers(tree.notebook.tip)[0].status == "failed"


def test_librechat_children_before_parents_and_lost_links(import_trees):
    [tree] = import_trees(exports.LIBRECHAT_FLAT)
    assert list_active_branch(tree) == [("Tides?", [["Noon."]]), ("Sure?", [["Ye"]])]
    assert [reply.status for reply in tree.replies.values()] == ["complete", "stopped"]


def test_llm_rows_are_grouped_and_sorted(import_trees):
    tools, fragments = import_trees(exports.LLM_LOGS)
    assert (list_active_branch(tools), tools.notebook.system) == ([("Tides?", [["Noon."]])], "Be brief.")
    call, answer = tools.replies.values()
    assert (call.usage, call.timing.total_ms) == (Usage(input_tokens=10, cache_read_tokens=4, output_tokens=5), 560)
    assert (answer.model, answer.usage, answer.tool_results[0].text) == ("from llm logs/o3", None, "12")
    assert tools.active_branch[0].created.replace(microsecond=0) == datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC)
    assert fragments.active_branch[0].text == "A long text\n\nSum up"
    assert "--expand" in fragments.active_branch[0].parts[0].text


def test_openai_dialects_and_unanswered_prompts(import_trees):
    [tree] = import_trees(exports.OPENAI)
    assert list_active_branch(tree) == [("Tides?", [["At noon."]]), ("Sure?", []), ("Hello?", [])]
    step, answer = tree.replies.values()
    assert [(call.arguments, call.malformed) for call in step.tool_calls] == [({"pier": 1}, None), ({}, '{"pier": ')]
    assert {result.call_id: result.text for result in answer.tool_results} == {"c1": "Noon", "c2": "Bad call"}
    assert (step.reasoning, step.model) == ("Hm.", "from OpenAI messages/unknown model")
    assert tree.active_branch[0].parts[1].text == "https://example.org/pier.png (not in the export)"
    assert [(tool.definition.name, tool.is_manual) for tool in tree.notebook.toolbox.tools] == [("tide", True)]


def test_jsonl_holds_a_conversation_or_a_message_on_each_line(import_trees):
    turns = [[{"role": "user", "content": "Line\u2028break"}, {"role": "assistant", "content": word}] for word in "ABC"]
    lines = [{"messages": turns[0]}, {"messages": turns[1]}, turns[2]]
    imported_trees = import_trees("\r\n\r\n".join(json.dumps(line, ensure_ascii=False) for line in lines))
    assert [list_active_branch(tree) for tree in imported_trees] == [[("Line\u2028break", [[word]])] for word in "ABC"]
    assert import_trees("\n".join(map(json.dumps, turns[0])))[0].notebook.id == imported_trees[0].notebook.id


def test_anthropic_results_come_before_the_text_beside_them(import_trees):
    [tree] = import_trees(exports.ANTHROPIC)
    call, answer = tree.replies.values()
    assert (tree.notebook.system, [cell.text for cell in tree.active_branch]) == ("Be brief.", ["", "Well?"])
    assert (answer.follows, tree.active_branch[1].joined, answer.tool_results[0].text) == (call.id, call.id, "Noon")
    assert (call.origin, call.parts[0].native) == (None, {"signature": "SIGNED"})


def test_a_text_only_request_is_the_same_in_both_shapes(import_trees):
    turns = [{"role": "user", "content": "Same?"}, {"role": "assistant", "content": "Same."}]
    [item], [other] = (
        import_trees({"system": "Hm.", "messages": turns}),
        import_trees([{"role": "system", "content": "Hm."}, *turns]),
    )
    assert item.notebook.id == other.notebook.id


def test_langchain_shapes_mix_and_a_call_counts_once(import_trees):
    [tree] = import_trees(exports.LANGCHAIN)
    call, answer = tree.replies.values()
    assert [(item.id, item.arguments) for item in call.tool_calls] == [("t1", {"pier": 1})]
    assert (call.usage.input_tokens, call.usage.uncached_tokens, answer.tool_results[0].text) == (120, 20, "12")


def test_ai_studio_chunks_are_merged_and_the_file_gives_the_title(import_trees):
    [tree] = import_trees(exports.AI_STUDIO, "Sketch v1.2")
    assert (tree.notebook.title, list_active_branch(tree)) == ("Sketch v1.2", [("Draw it", [["Here it is."]])])
    answer = tree.get_columns(tree.notebook.tip)[0].latest
    assert (answer.model, answer.reasoning, answer.usage) == ("from AI Studio/gemini-3-pro", "Hm.", None)
    assert answer.tool_results[0].images[0].size == len(PNG)


def test_or_context_keeps_cost_and_gives_signatures_only_to_their_origin(import_trees):
    [tree] = import_trees(exports.OR_CONTEXT)
    aborted, answer = tree.get_columns(tree.notebook.tip)[0].attempts
    assert (aborted.status, aborted.usage.input_tokens, answer.follows) == ("stopped", None, None)
    assert (answer.usage.input_tokens, answer.cost.usd, tree.total_cost.calls) == (13, Decimal("0.3"), 0)

    def is_replayed(url, model_id):
        connection = Connection(name="a", provider="anthropic", label="", protocol="anthropic", base_url=url)
        model = Model(connection=connection, id=model_id, name="", context_window=9999)
        return "SIGNED" in repr(adapt_history([answer.message], model, {}).messages)

    official = get_providers()["anthropic"].urls["anthropic"]
    assert is_replayed(official, "claude-opus-5-6")
    assert not is_replayed(official, "claude-haiku-4-5")
    assert not is_replayed("http://127.0.0.1:9", "claude-opus-5-6")


def test_text_blocks_split_by_citations_are_merged(import_trees):
    cited = {"type": "text", "text": "low tide is at noon", "citations": [{"type": "char_location"}]}
    content = [{"type": "text", "text": "The table says "}, cited, {"type": "text", "text": "."}]
    [tree] = import_trees([{"role": "user", "content": "Cite it"}, {"role": "assistant", "content": content}])
    assert list_active_branch(tree) == [("Cite it", [["The table says low tide is at noon."]])]


def test_reasoning_in_think_tags_is_not_taken_for_the_answer(import_trees):
    content = "<think>\nHm.\n</think>\n\nWrite <think>a</think>."
    [tree] = import_trees([{"role": "user", "content": "Which tag?"}, {"role": "assistant", "content": content}])
    assert [(reply.reasoning, reply.text) for reply in tree.replies.values()] == [("Hm.", "Write <think>a</think>.")]
