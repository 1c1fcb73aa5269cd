"""Settings for a few familiar connections, and for every catalogue. No list is fetched."""

import json

from branchbook.providers.catalog.model_metadata import get_catalog
from branchbook.providers.catalog.model_sorting import parse_model_version
from branchbook.providers.catalog.providers import get_providers

CLAUDE = {
    "claude-sonnet-4-6": ("Claude Sonnet 4.6", 3, 15),
    "claude-opus-4-6": ("Claude Opus 4.6", 5, 25),
    "claude-haiku-4-5": ("Claude Haiku 4.5", 1, 5),
}
CONNECTIONS = {
    "ant": ("anthropic", CLAUDE),
    "oai": ("openai", {"gpt-5.2": ("GPT-5.2", 1.75, 14), "gpt-5.2-mini": ("GPT-5.2 mini", 0.25, 2)}),
    "goo": (
        "google",
        {
            "gemini-2.5-flash": ("Gemini 2.5 Flash", 0.3, 2.5),
            "gemini-2.5-pro": ("Gemini 2.5 Pro", 1.25, 10),
            "gemini-2.5-flash-lite": ("Gemini 2.5 Flash Lite", 0.1, 0.4),
        },
    ),
    "rtr": (
        "openrouter",
        {"anthropic/claude-opus-4.6": ("Claude Opus 4.6", 5, 25), "deepseek/deepseek-chat": ("DeepSeek Chat", 0.3, 1)},
    ),
    "loc": ("ollama", {"qwen3:14b": None, "gemma3:4b": None}),
    "max": ("anthropic", CLAUDE),
    # Families that no table knows.
    "lab": ("custom", dict.fromkeys(["zephra-2", "zephra-2-mini", "zephra-3-ultra", "zephra-2-fast", "orrin-7b"])),
}
ALL = "ant oai goo rtr loc max"

SONNET, OPUS, HAIKU = "ant/claude-sonnet-4-6", "ant/claude-opus-4-6", "ant/claude-haiku-4-5"
MAX_SONNET, MAX_OPUS = "max/claude-sonnet-4-6", "max/claude-opus-4-6"
GPT, MINI = "oai/gpt-5.2", "oai/gpt-5.2-mini"
FLASH, PRO, LITE = "goo/gemini-2.5-flash", "goo/gemini-2.5-pro", "goo/gemini-2.5-flash-lite"
ROUTED, QWEN, GEMMA = "rtr/anthropic/claude-opus-4.6", "loc/qwen3:14b", "loc/gemma3:4b"


def get_refs(models):
    return [model.ref for model in models]


def format_connection(name, provider, models, plan=None):
    lines = [f"[connections.{name}]", f'provider = "{provider}"', 'api_key_env = "TEST_KEY"', "discover = false"]
    lines += ['base_url = "http://127.0.0.1:9"', *[f'plan = "{plan}"'] * bool(plan)]
    for model, metadata in models.items():
        lines += [f"[connections.{name}.models.{json.dumps(model)}]", f"tools = {str(model != 'gemma3:4b').lower()}"]
        if metadata:
            lines += [
                f"name = {json.dumps(metadata[0])}",
                f"prices = {{ input = {metadata[1]}, output = {metadata[2]} }}",
            ]
    return "\n".join(lines) + "\n"


def format_config(names):
    return "discover = false\n" + "".join(
        format_connection(name, *CONNECTIONS[name], plan="Claude Max" if name == "max" else None)
        for name in names.split()
    )


def format_all_catalogs(suffix=""):
    """Every provider's whole catalogue, the newest first."""
    ids = {
        name: sorted(get_catalog(name), key=parse_model_version, reverse=True)
        for name in get_providers()
        if get_catalog(name)
    }
    return "".join(format_connection(name + suffix, name, dict.fromkeys(ids[name])) for name in ids)
