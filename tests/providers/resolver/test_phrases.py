import pytest

from tests.providers.resolver.config_fixtures import (
    ALL,
    CLAUDE,
    FLASH,
    GEMMA,
    GPT,
    HAIKU,
    LITE,
    MAX_OPUS,
    MAX_SONNET,
    MINI,
    OPUS,
    PRO,
    QWEN,
    ROUTED,
    SONNET,
    format_connection,
    get_refs,
)

# Phrases, connections, the current model, the outcome and its models. The previous model is always GPT-5.2 mini.
EXAMPLES = [
    ("Opus 4.6 · opus4.6 · claude-opus-4-6 · swap to OPUS 4.6, please", "ant oai", GPT, "switch", [OPUS]),
    ("opus 3.5", "ant oai", GPT, "choose", [OPUS]),
    ("sonet", "ant oai", GPT, "choose", [SONNET]),
    ("GPT-5.2 · ask GPT · OpenAI · try this with GPT", "ant oai", SONNET, "switch", [GPT]),
    ("flash", "ant goo", SONNET, "switch", [FLASH]),
    ("gemini 2.5", "ant goo", SONNET, "choose", [FLASH, PRO]),
    ("Claude", "ant oai", OPUS, "already", [OPUS]),
    ("Opus 4.6", ALL, GPT, "switch", [MAX_OPUS]),
    ("Opus 4.6", ALL, SONNET, "switch", [OPUS]),
    ("Opus 4.6 · opus with my key", "ant rtr oai", GPT, "choose", [OPUS, ROUTED]),
    ("opus on OpenRouter", ALL, GPT, "switch", [ROUTED]),
    ("my subscription · Claude Max plan · use my Claude plan", ALL, GPT, "switch", [MAX_SONNET]),
    ("my Claude plan", "ant oai", GPT, "none", []),
    ("something local · on my mac · free · a local model", "ant loc", SONNET, "switch", [QWEN]),
    ("Grok", "ant oai", SONNET, "none", []),
    ("stronger", ALL, QWEN, "switch", [MAX_OPUS]),
    ("stronger", "ant oai loc", QWEN, "choose", [GPT, OPUS, SONNET]),
    ("a stronger Claude", "ant oai loc", QWEN, "choose", [OPUS, SONNET]),
    ("stronger", "ant", HAIKU, "choose", [SONNET, OPUS]),
    ("stronger", "ant", OPUS, "none", []),
    ("cheaper · less expensive · save money", ALL, OPUS, "switch", [MAX_OPUS]),
    ("a cheaper Gemini", "goo", PRO, "switch", [FLASH]),
    ("faster", "ant", OPUS, "switch", [SONNET]),
    ("fastest", "ant", OPUS, "switch", [HAIKU]),
    ("go back", "ant oai", SONNET, "switch", [MINI]),
    ("back to Gemini", "ant oai goo", SONNET, "switch", [FLASH]),
    ("Opus or GPT", "ant oai", HAIKU, "choose", [OPUS, GPT]),
    (" · switch model", "ant oai", HAIKU, "choose", [SONNET, GPT, OPUS]),
    (" · switch model", "ant", None, "choose", [SONNET, OPUS, HAIKU]),
]
NAMES = [
    ("hand this over to Haiku · HAIKU!!! · ｈａｉｋｕ · not Opus, Haiku · claudehaiku", ALL, SONNET, "switch", [HAIKU]),
    ("use Opus instead of Sonnet · opus for this, it's hard · escalate to opus 4,6", ALL, SONNET, "switch", [OPUS]),
    ("what would GPT say? · chatgpt · Chat GPT · open ai · from Sonnet to GPT", ALL, SONNET, "switch", [GPT]),
    ("gpt5.2 mini pls · the mini · GPT–5.2 Mini · gptmini", ALL, SONNET, "switch", [MINI]),
    ("let's hear from Gemini Pro · gemini pro 2.5 · Google's pro model", ALL, SONNET, "switch", [PRO]),
    ("2.5 flash-lite · flashlite · gemini lite", ALL, SONNET, "switch", [LITE]),
    ("I'd like DeepSeek's take · deep seek", ALL, SONNET, "switch", ["rtr/deepseek/deepseek-chat"]),
    ("qwen · qwen 14b · Qwen 3 · ollama · qwen3:14b", ALL, SONNET, "switch", [QWEN]),
    ("the 4b one · gemma", ALL, SONNET, "switch", [GEMMA]),
    ("sonnet · Anthropic · same model · don't switch", ALL, SONNET, "already", [SONNET]),
    ("Opus, GPT or Gemini", ALL, SONNET, "choose", [OPUS, GPT, FLASH]),
    ("hiaku · haiku 3 · haiku zorblax", "ant oai", GPT, "choose", [HAIKU]),
    ("gemeni flash · gemini 3 flash", ALL, SONNET, "choose", [FLASH]),
    ("anything but Claude · a non-Anthropic model", ALL, SONNET, "choose", [QWEN, GPT, FLASH]),
    ("bananas · llama 4 · mistral large · 🙂 zzz", ALL, SONNET, "none", []),
]
UNKNOWN_FAMILIES = [
    ("zephra · Zephra 2 · zephra2", "ant lab", SONNET, "switch", ["lab/zephra-2"]),
    ("zephra 3 · the ultra one", "ant lab", SONNET, "switch", ["lab/zephra-3-ultra"]),
    ("Zephra 2 Fast · try zephra 2 fast", "ant lab", SONNET, "switch", ["lab/zephra-2-fast"]),
    ("orrin · the 7B model", "ant lab", SONNET, "switch", ["lab/orrin-7b"]),
    ("zehpra", "ant lab", SONNET, "choose", ["lab/zephra-2"]),
    ("a stronger zephra", "lab", "lab/zephra-2", "choose", ["lab/zephra-3-ultra"]),
    # Without prices, no guess is sure to be cheaper.
    ("a cheaper zephra", "lab", "lab/zephra-2", "choose", ["lab/zephra-2-mini"]),
]
INTENTS = [
    ("opus via my subscription · opus 4.6 on max · the smartest model you have", ALL, SONNET, "switch", [MAX_OPUS]),
    ("the same model on my plan · same model but cheaper", ALL, OPUS, "switch", [MAX_OPUS]),
    ("the same model on OpenRouter", ALL, OPUS, "switch", [ROUTED]),
    ("something that doesn't cost anything · cheaper but still good", ALL, SONNET, "switch", [MAX_SONNET]),
    ("keep my data private · stay on this machine · offline · open weights", ALL, SONNET, "switch", [QWEN]),
    ("a local model that can use tools", ALL, GEMMA, "switch", [QWEN]),
    ("fastest local", ALL, SONNET, "switch", [GEMMA]),
    ("don't send this to the cloud", ALL, SONNET, "choose", [QWEN, GEMMA]),
    ("this is too slow · faster and cheaper · weaker", ALL, SONNET, "switch", [HAIKU]),
    ("undo that · the previous one · the one we had before", ALL, SONNET, "switch", [MINI]),
    ("one that can see images · a reasoning model", ALL, SONNET, "already", [SONNET]),
    ("vision · a bigger context window", "loc max", QWEN, "switch", [MAX_SONNET]),
    ("vision · a reasoning model · a cloud model", "ant loc", GEMMA, "choose", [SONNET, OPUS, HAIKU]),
    ("my ChatGPT plan · grok on my mac", ALL, SONNET, "none", []),
    # A word that is not understood may be what matters most, so the rest is only offered.
    ("zorblax on my mac", ALL, SONNET, "choose", [QWEN]),
    ("a cheaper gemeni", "goo", PRO, "choose", [FLASH]),
    ("can we go to the big gemini?", "ant goo", SONNET, "choose", [PRO, FLASH, LITE]),
]


@pytest.mark.parametrize(
    ("phrases", "connected", "current", "outcome", "models"), EXAMPLES + NAMES + UNKNOWN_FAMILIES + INTENTS
)
def test_phrases(connect, phrases, connected, current, outcome, models):
    resolver = connect(connected)
    for phrase in phrases.split(" · "):
        resolution = resolver.resolve(phrase, current=current, previous=MINI)
        assert (resolution.outcome, get_refs(resolution.models)) == (outcome, models), (phrase, resolution.line)


@pytest.mark.parametrize(
    ("phrase", "expected_message"),
    [
        ("Opus", "Switched to Opus 4.6 on your Claude Max plan"),
        ("qwen", "Switched to qwen3:14b on this computer"),
        ("Grok", "xAI would serve it: add a connection, or set XAI_API_KEY."),
        ("kimi k3", "Moonshot AI would serve it"),
        ("llama", "Your Ollama connection does not list it"),
        ("go back", "There is no earlier model"),
        ("opus " * 100, "at most 300 characters"),
    ],
)
def test_resolution_message(connect, phrase, expected_message):
    assert expected_message in connect(ALL).resolve(phrase, current=GPT).line


def test_a_model_without_tools_comes_last_and_is_chosen_by_name_with_a_notice(connect):
    resolver = connect("ant loc")
    assert get_refs(resolver.resolve("fastest local", current=SONNET, needs_tools=True).models) == [QWEN]
    resolution = resolver.resolve("gemma", current=SONNET, needs_tools=True)
    assert (get_refs(resolution.models), resolution.line.endswith("cannot use this notebook's tools")) == (
        [GEMMA],
        True,
    )


@pytest.mark.parametrize("name", ["chat", "work", "default"])
def test_a_ref_within_a_phrase_keeps_its_connection_whatever_that_is_called(connect, name):
    resolver = connect("max", extra_config=format_connection(name, "anthropic", CLAUDE))
    resolution = resolver.resolve(f"switch to {name}/claude-opus-4-6, please", current=MAX_SONNET)
    assert get_refs(resolution.models) == [f"{name}/claude-opus-4-6"]


def test_measured_speed_beats_the_tier(connect):
    resolver = connect("ant", speeds=lambda: {OPUS: 50, SONNET: 200, HAIKU: 30})
    assert get_refs(resolver.resolve("fastest", current=OPUS).models) == [SONNET]


def test_a_model_past_a_limit_is_neither_chosen_nor_offered(connect):
    resolver = connect("ant rtr oai")
    assert get_refs(resolver.resolve("Opus", current=GPT, over_budget_refs=[OPUS]).models) == [ROUTED]
    assert "past a spending limit" in resolver.resolve("Haiku", current=GPT, over_budget_refs=[HAIKU]).line
