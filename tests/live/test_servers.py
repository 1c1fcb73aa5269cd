"""Real Ollama and llama.cpp servers, over each protocol that they support, and the built-in runtime."""

import re

import pytest
from PIL import Image

from branchbook import Settings, Workspace

pytestmark = pytest.mark.xdist_group("real models")

SHARED_PROTOCOLS = ("openai-chat", "openai-responses", "anthropic")
PROTOCOLS_BY_SERVER = {"ollama": ("ollama", *SHARED_PROTOCOLS), "llamacpp": SHARED_PROTOCOLS}
SERVER_MODELS = [
    f"{server}-{protocol}/smollm2" for server in PROTOCOLS_BY_SERVER for protocol in PROTOCOLS_BY_SERVER[server]
]
MODELS = [*SERVER_MODELS, "local/smollm2-135m-instruct"]
WINDOWS = {"ollama": 512, "llamacpp": 768, "local": 8192}
QUESTION = "What is the capital of France?"
STORY = "Write a long story about the sea."


def build_settings(max_tokens, **settings):
    return Settings(max_tokens=max_tokens, temperature=0, **settings)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, server_urls, model_directory):
    lines = ["discover = false"]
    for server, protocols in PROTOCOLS_BY_SERVER.items():
        for protocol in protocols:
            url = server_urls[server] + "/v1" * protocol.startswith("openai")
            lines += [f"[connections.{server}-{protocol}]", f'provider = "{server}"']
            lines += [f'protocol = "{protocol}"', f'base_url = "{url}"']
    home = tmp_path_factory.mktemp("home")
    (home / "config.toml").write_text("\n".join(lines))
    with Workspace(home) as workspace:
        workspace.local.add_folder(model_directory)
        yield workspace


def test_every_model_is_listed_with_the_window_that_it_is_served_with(workspace):
    windows_by_model = {
        model.ref.removesuffix(":latest"): model.context_window for model in workspace.connections.models(wait=20)
    }
    assert windows_by_model == {model: WINDOWS[re.split("[-/]", model)[0]] for model in MODELS}


@pytest.mark.parametrize("model", MODELS)
def test_a_reply_has_usage_timing_and_cost(workspace, model):
    [reply] = workspace.ask(QUESTION, model, settings=build_settings(12)).replies
    assert (reply.status, reply.error) == ("complete", None)
    assert "Paris" in reply.text
    assert 10 < reply.usage.input_tokens < 60
    assert 2 < reply.usage.output_tokens <= 12
    assert 0 < reply.timing.ttft_ms < reply.timing.last_token_ms <= reply.timing.total_ms
    assert reply.tokens_per_second > 0
    assert (reply.cost.source, reply.cost.usd) == ("free", 0)


@pytest.mark.parametrize("model", MODELS)
def test_the_output_cap_is_obeyed_and_reported(workspace, model):
    [reply] = workspace.ask(STORY, model, settings=build_settings(4)).replies
    assert (reply.status, reply.usage.output_tokens, reply.receipt.capped) == ("complete", 4, True)


@pytest.mark.parametrize("server", PROTOCOLS_BY_SERVER)
def test_input_is_counted_alike_over_every_protocol_cached_or_not(workspace, server):
    models = [model for model in SERVER_MODELS if model.startswith(server)]
    replies = [workspace.ask(f"Who wrote {server}?", model, settings=build_settings(1)).replies[0] for model in models]
    assert len({reply.usage.input_tokens for reply in replies}) == 1
    if server == "llamacpp":
        assert all(reply.usage.cache_read_tokens > 10 for reply in replies[1:])


def test_every_model_continues_from_one_reply_concurrently(workspace):
    [first] = workspace.ask("My name is Marguerite. Say hello.", MODELS[-1], settings=build_settings(8)).replies
    turn = workspace.ask("What is my name?", MODELS, from_reply=first.id, settings=build_settings(2))
    assert [(reply.model, reply.status, reply.follows) for reply in turn.replies] == [
        (model, "complete", first.id) for model in MODELS
    ]
    # Each was sent the history. The built-in runtime and llama.cpp use one template, so they agree on its size.
    input_tokens = {reply.model: reply.usage.input_tokens for reply in turn.replies}
    assert min(input_tokens.values()) > 30
    assert (
        input_tokens[MODELS[-1]]
        == input_tokens[SERVER_MODELS[-1]]
        > first.usage.input_tokens + first.usage.output_tokens
    )


@pytest.mark.parametrize("model", MODELS)
def test_an_oversized_prompt_is_never_truncated_silently(workspace, model):
    # Each digit is a token, far more than is estimated, so the server is the first to notice.
    [reply] = workspace.ask(
        "7" * (WINDOWS[re.split("[-/]", model)[0]] + 300), model, settings=build_settings(1)
    ).replies
    if model.startswith("ollama-") and not model.startswith("ollama-ollama"):
        # Only Ollama's own protocol can be told not to cut a prompt.
        assert "Possibly truncated" in " ".join(reply.notices)
    else:
        assert (reply.status, reply.error and reply.error.kind) == ("failed", "overflow")


def test_an_image_is_omitted_for_a_text_model_and_reported(workspace, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "dot.png")
    models = [SERVER_MODELS[0], SERVER_MODELS[-1], MODELS[-1]]
    for reply in workspace.ask(QUESTION, models, attach=[tmp_path / "dot.png"], settings=build_settings(1)).replies:
        assert reply.status == "complete"
        assert "image" in " ".join(reply.adaptations)


@pytest.mark.parametrize("server", PROTOCOLS_BY_SERVER)
def test_a_conversation_crosses_every_protocol(workspace, server):
    reply = None
    for model in (model for model in SERVER_MODELS if model.startswith(server)):
        previous = reply
        [reply] = workspace.ask(
            "Name a colour.", model, from_reply=previous and previous.id, settings=build_settings(3)
        ).replies
        assert reply.status == "complete"
        assert previous is None or reply.usage.input_tokens > previous.usage.input_tokens


@pytest.mark.parametrize(
    ("model", "digit_count", "policy", "adaptation"),
    [
        (SERVER_MODELS[0], 300, "summarise", "Replaced the oldest 1 turn with a summary"),
        (SERVER_MODELS[-1], 380, "drop", "Dropped the oldest 1 turn"),
    ],
)
def test_a_real_overflow_is_compacted_and_sent_again(workspace, model, digit_count, policy, adaptation):
    notebook = workspace.ask("7" * digit_count, model, settings=build_settings(2), when_full=policy).notebook
    [reply] = workspace.ask("7" * digit_count, notebook=notebook).replies
    assert (reply.status, [attempt.error.kind for attempt in reply.attempts]) == ("complete", ["overflow"])
    assert adaptation in " ".join(reply.adaptations)
    assert digit_count < reply.usage.input_tokens < 2 * digit_count
    summaries = [call for call in workspace.notebooks.get(notebook).get_calls(reply.cell) if call.purpose == "summary"]
    assert [call.status for call in summaries] == ["complete"] * (policy == "summarise")


def test_an_effort_that_the_runtime_would_ignore_is_reported(workspace):
    [reply] = workspace.ask(QUESTION, MODELS[-1], settings=build_settings(1, effort="high")).replies
    assert "effort was left out" in " ".join(reply.adaptations)
