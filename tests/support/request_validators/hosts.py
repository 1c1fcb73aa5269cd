"""A connection to every provider preset, on models that it really serves."""

import json
from dataclasses import dataclass, field

_LOCAL = {"context_window": 131_072, "tools": True, "reasoning": True, "images": True}


@dataclass(frozen=True)
class Host:
    name: str
    provider: str
    protocol: str
    model: str
    # What the settings say of a model that no catalogue knows.
    facts: dict = field(default_factory=dict)

    @property
    def ref(self):
        return f"{self.name}/{self.model}"


def _create_chat_host(provider, model, name=None, **facts):
    return Host(name or provider, provider, "openai-chat", model, facts)


# Only "builtin" is missing: it runs in a worker process and has no URL.
HOSTS = (
    Host("openai", "openai", "openai-responses", "gpt-6.2-sol"),
    _create_chat_host("openai", "gpt-5.4", "openai-chat"),
    Host("azure", "azure", "openai-responses", "gpt-5.5"),
    Host("anthropic", "anthropic", "anthropic", "claude-opus-5-6"),
    Host("haiku", "anthropic", "anthropic", "claude-haiku-4-5"),
    Host("google", "google", "gemini", "gemini-3.1-pro-preview"),
    Host("google-old", "google", "gemini", "gemini-2.5-flash-lite"),
    _create_chat_host("google", "gemini-3.5-flash", "google-chat"),
    _create_chat_host("deepseek", "deepseek-v4-pro"),
    _create_chat_host("openrouter", "anthropic/claude-fable-5.2"),
    _create_chat_host("mistral", "mistral-large-4"),
    _create_chat_host("xai", "grok-4.7"),
    _create_chat_host("groq", "openai/gpt-oss-120b"),
    _create_chat_host("cerebras", "qwen-3.8-27b"),
    _create_chat_host("together", "moonshotai/Kimi-K3"),
    _create_chat_host("fireworks", "accounts/fireworks/models/glm-5p3-flash"),
    Host("minimax", "minimax", "anthropic", "MiniMax-M3"),
    Host("minimax-cn", "minimax-cn", "anthropic", "MiniMax-M2.7"),
    _create_chat_host("moonshot", "kimi-k3"),
    _create_chat_host("moonshot-cn", "kimi-k2.6"),
    _create_chat_host("zai", "glm-5.3"),
    _create_chat_host("qwen", "qwen-plus"),
    _create_chat_host("qwen-cn", "kimi-k3", pdfs=True),
    _create_chat_host("zai-plan", "glm-5.3"),
    Host("minimax-plan", "minimax-plan", "anthropic", "MiniMax-M3"),
    Host("kimi-plan", "kimi-plan", "anthropic", "kimi-k3"),
    _create_chat_host("qwen-plan", "qwen-plus"),
    Host("ollama", "ollama", "ollama", "qwen3-vl:8b", _LOCAL | {"pdfs": True}),
    _create_chat_host("lmstudio", "gemma-3-12b", **_LOCAL | {"tools": False, "reasoning": False}),
    _create_chat_host("llamacpp", "Ministral-3-8B", **_LOCAL),
    _create_chat_host("vllm", "Qwen/Qwen3.5-9B", **_LOCAL | {"pdfs": True}),
    _create_chat_host("custom", "gpt-5.5"),
)
MODELS = tuple(host.ref for host in HOSTS)


def write_strict_config(home, provider, top=""):
    """Each base URL names its provider, which is how `create_validator()` knows whose rules apply."""
    lines = ["discover = false", top]
    for host in HOSTS:
        lines += [f"[connections.{host.name}]", f'provider = "{host.provider}"', f'protocol = "{host.protocol}"']
        lines += [f'base_url = "{provider.get_base_url(host.protocol, host_name=host.provider)}"']
        lines += ['api_key_env = "TEST_KEY"', "discover = false"]
        if host.facts:
            lines += [f'[connections.{host.name}.models."{host.model}"]']
            lines += [f"{name} = {json.dumps(value)}" for name, value in host.facts.items()]
    home.mkdir(parents=True, exist_ok=True)
    (home / "config.toml").write_text("\n".join(lines))
