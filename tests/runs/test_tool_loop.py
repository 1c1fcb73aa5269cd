import pytest

from branchbook import InputError, Settings, Workspace
from branchbook.core.errors import StoreError
from branchbook.core.messages import ToolResult
from branchbook.core.settings import Tool
from branchbook.core.system import event_loop
from branchbook.core.tool_config import NotebookTool
from branchbook.providers.history.builder import HistorySizeCache, build_history
from branchbook.providers.history.token_estimation import estimate_message_tokens
from branchbook.runs.tools.mcp_conversion import ToolOutput
from tests.support.mcp_server import build_config_section, read_notes
from tests.support.mock_provider import MockResponse
from tests.support.workspace_fixtures import get_sent_messages, wait_until, write_config

CITY_SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER_TOOL = {"type": "function", "function": {"name": "weather", "parameters": CITY_SCHEMA}}
CANNED_TOOLS = [{**WEATHER_TOOL, "result": "Sunny"}]


def build_tool_responder(*calls):
    def answer(request):
        has_results = any(word in str(request.body) for word in ("tool_call_id", "tool_result", "functionResponse"))
        return MockResponse("Done") if has_results else MockResponse(tool_calls=calls)

    return answer


@pytest.fixture
def mcp_tools(workspace, home, provider):
    """The tools of a real MCP server, and the file that records its side effects."""
    write_config(home, provider, bottom=build_config_section("notes", home / "notes"))
    return event_loop.run(workspace.tool_servers.list_tools("notes")), home / "notes"


def test_by_default_a_call_waits_and_another_model_can_take_the_result(workspace, provider):
    provider.set_responses("oak", MockResponse(tool_calls=[("weather", {"city": "Oslo"})]))
    turn = workspace.ask("Weather?", "ant/oak", tools=CANNED_TOOLS)
    [calling_reply] = turn.replies
    assert len(provider.requests) == 1
    [answer] = workspace.ask(
        "", "chat/elm", from_reply=calling_reply.id, tool_results={calling_reply.tool_calls[0].id: "Rain"}
    ).replies
    request = provider.requests[-1]
    assert (get_sent_messages(request)[-1], request.body["tools"][0]["function"]["name"]) == (
        ("tool", "Rain"),
        "weather",
    )
    tree = workspace.notebooks.get(turn.notebook)
    assert [column.attempts for column in tree.get_columns(turn.cell)] == [(answer,)]
    assert ([lane.model for lane in tree.notebook.lineup], tree.notebook.toolbox.mode) == (["chat/elm"], "ask")
    workspace.ask("Thanks", notebook=turn.notebook)
    assert [role for role, _ in get_sent_messages(provider.requests[-1])] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
    ]


def test_a_result_for_a_call_that_was_not_made_is_rejected(workspace, provider):
    [reply] = workspace.ask("Hi", "chat/oak").replies
    with pytest.raises(InputError, match="made no call 'x'"):
        workspace.ask("", from_reply=reply.id, tool_results={"x": "1"})
    with pytest.raises(InputError, match="Name that reply"):
        workspace.ask("", "chat/oak", tool_results={"x": "1"})


def test_auto_answers_good_calls_and_tells_the_model_of_bad_ones(workspace, provider):
    provider.set_responses(
        "oak", build_tool_responder(("weather", {"city": "Oslo"}), ("weather", {"city": 7}), ("rm", {}))
    )
    [reply] = workspace.ask("Weather?", "chat/oak", tools=CANNED_TOOLS, tool_mode="auto").replies
    assert reply.text == "Done"
    assert [result.is_error for result in reply.tool_results] == [False, True, True]
    assert reply.tool_results[0].text == "Sunny"


def test_auto_waits_for_a_typed_result(workspace, provider):
    provider.set_responses("oak", build_tool_responder(("weather", {"city": "Oslo"})))
    assert workspace.ask("Weather?", "chat/oak", tools=[WEATHER_TOOL], tool_mode="auto").replies[0].tool_calls


def test_auto_forces_a_tool_only_on_the_first_step(workspace, provider):
    provider.set_responses("oak", build_tool_responder(("weather", {"city": "Oslo"})))
    workspace.ask(
        "Weather?", "chat/oak", tools=CANNED_TOOLS, tool_mode="auto", settings=Settings(tool_choice="required")
    )
    assert [request.body.get("tool_choice") for request in provider.requests] == ["required", None]


def test_auto_pauses_at_its_step_limit(workspace, provider):
    provider.set_responses("oak", MockResponse(tool_calls=[("weather", {"city": "Oslo"})]))
    [reply] = workspace.ask("Weather?", "chat/oak", tools=CANNED_TOOLS, tool_mode="auto", step_limit=3).replies
    assert (len(provider.requests), "limit of 3" in reply.notices[0]) == (4, True)


def test_a_side_effect_runs_once_across_lanes_retries_fallbacks_and_processes(workspace, provider, mcp_tools, home):
    tools, log = mcp_tools
    respond = build_tool_responder(("send_note", {"text": "hello"}))
    provider.set_responses("oak", respond)
    provider.set_responses(
        "elm", lambda request: MockResponse(status=402) if respond(request).text else respond(request)
    )
    turn = workspace.ask(
        "Send", ["chat/oak", "ant/oak", "goo/elm"], tools=tools, tool_mode="auto", fallbacks=["chat/oak"]
    )
    assert [(reply.text, reply.tool_results[0].text) for reply in turn.replies] == [("Done", "Sent: hello")] * 3
    with Workspace(home) as other:
        assert other.retry(turn.replies[0].follows).replies[0].text == "Done"
    assert read_notes(log) == ["hello"]
    workspace.ask("Send", "chat/oak", tools=tools, tool_mode="auto")
    assert read_notes(log) == ["hello", "hello"]


def test_a_side_effect_whose_result_was_not_saved_is_neither_run_again_nor_waited_for(workspace, provider, mcp_tools):
    def fail(*_):
        raise StoreError("The disk is full.")

    tools, log = mcp_tools
    provider.set_responses("oak", build_tool_responder(("send_note", {"text": "hello"})))
    workspace._store.tool_runs.save_result = fail
    [failed] = workspace.ask("Send", "chat/oak", tools=tools, tool_mode="auto", turn_timeout=10).replies
    [retried] = workspace.retry(failed.id).replies
    assert (failed.status, retried.text, retried.tool_results[0].is_error) == ("failed", "Done", True)
    assert read_notes(log) == ["hello"]


def test_no_tool_runs_without_approval_and_a_stop_does_not_run_it_twice(workspace, provider, mcp_tools):
    tools, log = mcp_tools
    provider.set_responses("oak", MockResponse(status=402))
    provider.set_responses("elm", build_tool_responder(("slow", {"seconds": 0.5})))
    [calling_reply] = workspace.ask("Go", "chat/oak", tools=tools, fallbacks=["chat/elm"]).replies
    assert read_notes(log) == []
    turn = workspace.ask(
        "", "chat/elm", from_reply=calling_reply.id, run_tools=[calling_reply.tool_calls[0].id], wait=False
    )
    wait_until(lambda: read_notes(log))
    turn.stop()
    [retried] = workspace.retry(turn.wait().replies[0].id).replies
    assert (retried.tool_results[0].text, read_notes(log)) == ("Done", ["slow"])


def test_a_side_effect_that_was_not_run_runs_once_when_its_server_is_back(workspace, provider):
    executed_names = []

    async def call(tool, call):
        executed_names.append(call.name)
        return ToolOutput(ToolResult(call_id=call.id, name=call.name, text="Sent"))

    provider.set_responses("oak", build_tool_responder(("send", {})))
    tools = [NotebookTool(definition=Tool(name="send"), server="absent")]
    [reply] = workspace.ask("Send", "chat/oak", tools=tools, tool_mode="auto").replies
    assert "was not run" in reply.tool_results[0].text
    workspace.tool_servers.call = call
    for _ in range(2):
        [reply] = workspace.retry(reply.follows).replies
    assert (reply.tool_results[0].text, executed_names) == ("Sent", ["send"])


def test_a_result_that_a_provider_rejected_does_not_fail_later_turns(workspace, provider):
    provider.validator = lambda request: "Flagged by moderation" if "Vile" in str(request.body) else None
    provider.set_responses("oak", build_tool_responder(("weather", {"city": "Oslo"})))
    [calling_reply] = workspace.ask("Weather?", "chat/oak", tools=[WEATHER_TOOL]).replies
    [refused] = workspace.ask(
        "", from_reply=calling_reply.id, tool_results={calling_reply.tool_calls[0].id: "Vile"}
    ).replies
    [reply] = workspace.ask("Never mind", notebook=calling_reply.notebook).replies
    assert (refused.error.kind, reply.status) == ("refused", "complete")
    assert get_sent_messages(provider.requests[-1])[2] == ("tool", "[Result not shown: a provider turned it down]")
    assert "Replaced 1 tool result that a provider turned down with a marker" in reply.adaptations
    tree = workspace.notebooks.get(reply.notebook)
    assert HistorySizeCache(tree, estimate_message_tokens).get_history_size(reply) == sum(
        map(estimate_message_tokens, build_history(tree, reply).messages)
    )
