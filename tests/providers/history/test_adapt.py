"""Each adaptation, and the message that reports it."""

from base64 import b64decode
from operator import is_

import pytest

from branchbook.core.messages import Reasoning, Text, Unknown
from branchbook.providers.history.adapt import adapt_history
from tests.providers.history.histories import (
    BLOBS,
    TOOLS,
    build_request,
    get_model,
    make_call,
    make_image,
    make_prompt,
    make_reply,
    make_results,
)
from tests.support.request_validators import HOSTS


def adapt_for_host(history, name="openai", tools=TOOLS):
    return adapt_history(history, get_model(name), BLOBS, tools)


def get_texts(messages):
    return [
        (
            message.role,
            [item.text for item in getattr(message, "parts", None) or message.results if "text" in vars(item)],
        )
        for message in messages
    ]


@pytest.mark.parametrize("name", [host.name for host in HOSTS])
def test_an_ordinary_conversation_is_passed_through(name):
    history = [
        make_prompt("Hi"),
        make_reply("Hello", author="mistral"),
        make_prompt("More"),
        make_reply("Yes", author=name),
        make_prompt("Why?"),
    ]
    result = adapt_for_host(history, name, ())
    assert result.adaptations == ()
    assert len(result.messages) == 5 and all(map(is_, result.messages, history, strict=True))


def test_a_valid_tool_loop_is_passed_through():
    history = [
        make_prompt("Tides?", make_image()),
        make_reply(make_call("a"), make_call("b")),
        make_results("a", "b", images=(make_image(),)),
    ]
    result = adapt_for_host(history)
    assert result.adaptations == () and all(map(is_, result.messages, history, strict=True))


def test_thinking_signed_by_another_host_of_the_same_protocol_goes_only_back_there():
    thinking = Reasoning(text="Herbs", native={"signature": "sig"})
    history = [make_prompt("Name a hardy herb"), make_reply(thinking, "Thyme", author="minimax"), make_prompt("Why?")]
    assert build_request(history, get_model("anthropic")).body["messages"][1]["content"] == [
        {"type": "text", "text": "Thyme"}
    ]
    assert adapt_for_host(history, "anthropic").adaptations == ("Left out another model's reasoning from 1 reply",)
    assert build_request(history, get_model("minimax")).body["messages"][1]["content"][0]["signature"] == "sig"


def test_signed_empty_parts_go_back_and_unsigned_thoughts_do_not():
    parts = Reasoning(text="Summary"), Text(text="Yes"), Text(text="", native={"signature": "sig"})
    history = [make_prompt("A"), make_reply(*parts, author="google"), make_prompt("B")]
    same_model_parts = build_request(history, get_model("google")).body["contents"][1]["parts"]
    assert same_model_parts == [{"text": "Yes"}, {"text": "", "thoughtSignature": "sig"}]
    assert adapt_for_host(history, "google").adaptations == (
        "Left out this model's reasoning from 1 reply: it cannot be sent back",
    )
    assert build_request(history, get_model("google-old")).body["contents"][1]["parts"] == [{"text": "Yes"}]


def test_gemini_gets_its_placeholder_over_either_protocol():
    history = [
        make_prompt("Tides?"),
        make_reply(make_call("a"), make_call("b"), author="openai"),
        make_results("a", "b"),
    ]
    native = build_request(history, get_model("google")).body["contents"][1]["parts"][0]["thoughtSignature"]
    first, second = build_request(history, get_model("google-chat")).body["messages"][1]["tool_calls"]
    assert b64decode(native) == b"skip_thought_signature_validator"
    assert first["extra_content"] == {"google": {"thought_signature": native}} and "extra_content" not in second
    assert history[1].parts[0].native is None


@pytest.mark.parametrize("parts", [(), ("\n\n",), (Reasoning(text="Food", native={"signature": "sig"}),)])
def test_an_empty_reply_is_not_sent(parts):
    result = adapt_for_host(
        [make_prompt("Plan a picnic"), make_reply(*parts, author="anthropic"), make_prompt("Keep it short")],
        "anthropic",
    )
    assert get_texts(result.messages) == [("user", ["Plan a picnic", "Keep it short"])]
    assert result.adaptations == (
        "Left out 1 message with nothing to send",
        "Joined 1 prompt to the message before it: no reply came between them",
    )


def test_an_unanswered_call_gets_an_error_before_the_users_text():
    history = [
        make_prompt("Temperatures?"),
        make_reply(make_call("oven"), make_call("fridge")),
        make_results("oven"),
        make_prompt("Never mind"),
    ]
    oven, fridge, text = build_request(history, get_model("anthropic")).body["messages"][2]["content"]
    assert (oven["tool_use_id"], "is_error" in oven) == ("oven", False)
    assert (fridge["tool_use_id"], fridge["is_error"]) == ("fridge", True)
    assert "cancelled" in fridge["content"][0]["text"] and text["text"] == "Never mind"
    assert adapt_for_host(history).adaptations == ("Added an error result for 1 tool call that had no result",)
    assert len(history[2].results) == 1


def test_results_follow_call_order_and_orphans_are_dropped():
    history = [
        make_prompt("A"),
        make_results("a"),
        make_reply(make_call("a"), make_call("b")),
        make_results("b", text="B"),
        make_results("z", "a", "a"),
    ]
    result = adapt_for_host(history)
    assert [(item.call_id, item.text) for item in result.messages[2].results] == [("a", "Low"), ("b", "B")]
    assert result.adaptations == ("Left out 3 tool results that answered no open call",)


def test_a_reused_id_keeps_each_result_with_its_call():
    history = [
        make_prompt("A"),
        make_reply(make_call("x")),
        make_results("x", text="One"),
        make_reply(make_call("x")),
        make_results("x", text="Two"),
    ]
    _, first, first_results, second, second_results = adapt_for_host(history).messages
    assert (
        first.parts[0].id
        == first_results.results[0].call_id
        == "x"
        != second.parts[0].id
        == second_results.results[0].call_id
    )
    assert (first_results.results[0].text, second_results.results[0].text) == ("One", "Two")


def test_a_generated_id_never_collides():
    generated_id = (
        adapt_for_host([make_prompt("A"), make_reply(make_call("a"), make_call("!"))]).messages[1].parts[1].id
    )
    ids = [
        part.id
        for part in adapt_for_host([make_prompt("A"), make_reply(make_call(generated_id), make_call("!"))])
        .messages[1]
        .parts
    ]
    assert ids[0] == generated_id != ids[1]


def test_invalid_tool_names_stay_distinct():
    calls = [make_call(str(number), name) for number, name in enumerate(["web.run", "web run", "web_run", "9" * 99])]
    names = [part.name for part in adapt_for_host([make_prompt("A"), make_reply(*calls)]).messages[1].parts]
    assert len(set(names)) == 4 and names[2] == "web_run" and names[0].startswith("web_run_") and len(names[3]) == 64


@pytest.mark.parametrize(("name", "tools", "reason"), [("lmstudio", TOOLS, "no tools"), ("openai", (), "are defined")])
def test_without_definitions_calls_and_results_are_text(name, tools, reason):
    result = adapt_for_host(
        [make_prompt("Tides?"), make_reply("Looking.", make_call("a")), make_results("a"), make_prompt("So?")],
        name,
        tools,
    )
    assert result.tools == ()
    assert get_texts(result.messages[1:]) == [
        ("assistant", ["Looking.", '\n\n[Called the tool tide with {"pier": "North"}]']),
        ("user", ["[Result of the tool tide]\nLow", "So?"]),
    ]
    assert result.adaptations[-1].startswith("Sent 1 tool call and") and result.adaptations[-1].endswith(reason)


@pytest.mark.parametrize(
    ("name", "is_error", "roles"),
    [
        ("anthropic", False, "tool"),
        ("anthropic", True, "tool user"),
        ("google", False, "tool"),
        ("google-old", False, "tool user"),
        ("openai-chat", False, "tool user"),
        ("mistral", False, "tool assistant user"),
        ("deepseek", False, "tool"),
    ],
)
def test_a_tool_result_image_is_placed_where_the_host_accepts_it(name, is_error, roles):
    result = adapt_for_host(
        [make_prompt("Map?"), make_reply(make_call("a")), make_results("a", images=(make_image(),), is_error=is_error)],
        name,
    )
    assert [message.role for message in result.messages[2:]] == roles.split()
    assert len(result.media) == (name != "deepseek")
    assert len(result.messages[2].results[0].images) == (roles == "tool" and name != "deepseek")


def test_placeholder_prompts_keep_roles_alternating():
    result = adapt_for_host([make_reply("Welcome"), make_reply("Still here")])
    assert [text for _, (text,) in get_texts(result.messages)] == [
        *("[Start of conversation]", "Welcome", "[Continue]", "Still here", "[Continue]")
    ]
    assert result.adaptations == ("Added 3 stand-in prompts: prompts and replies must take turns",)


def test_unknown_parts_become_text_in_either_role():
    history = [
        make_prompt(Unknown(kind="audio", text="Hum")),
        make_reply("Here", Unknown(kind="video"), "Done"),
        make_prompt("Thanks"),
    ]
    messages = build_request(history, get_model("xai")).body["messages"]
    assert [message["content"] for message in messages[:2]] == ["[audio] Hum", "Here\n\n[Not shown: video]\n\nDone"]
