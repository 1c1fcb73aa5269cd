"""A Branchbook home whose connections all lead to a scripted provider, and commands run against it."""

import json
import os
import subprocess
import sys
import time

PRICES = "{ input = 2, output = 10, cache_read = 0.2, cache_write = 2.5 }"
CONNECTIONS = {
    "chat": ("custom", "openai-chat"),
    "oai": ("openai", "openai-responses"),
    "ant": ("anthropic", "anthropic"),
    "goo": ("google", "gemini"),
    "oll": ("ollama", "ollama"),
}
MODEL_IDS = ("oak", "elm", "yew", "ash")
KEY = "test-key-5f3a9c1e7b"
COMMAND_TIMEOUT_SECONDS = 90


def write_config(home, provider, top="", bottom=""):
    """Every connection has the models of `MODEL_IDS`. All are priced alike and take tools; only oak reads images."""
    lines = ["discover = false", top]
    for name, (provider_id, protocol) in CONNECTIONS.items():
        lines += [f"[connections.{name}]", f'provider = "{provider_id}"', f'protocol = "{protocol}"']
        lines += [f'base_url = "{provider.get_base_url(protocol)}"', 'api_key_env = "TEST_KEY"', "discover = false"]
        for model in MODEL_IDS:
            lines += [f"[connections.{name}.models.{model}]", "context_window = 100000", "tools = true"]
            lines += [f"images = {str(model == 'oak').lower()}", f"prices = {PRICES}" * (name != "oll")]
    home.mkdir(parents=True, exist_ok=True)
    (home / "config.toml").write_text("\n".join([*lines, bottom]))


def build_environment(home, **extra):
    """The environment for `home`, without the developer's keys, servers or keyring."""
    secret_suffixes = ("_API_KEY", "_HOST", "_TOKEN", "_BASE_URL", "_ENDPOINT")
    inherited = {name: value for name, value in os.environ.items() if not name.endswith(secret_suffixes)}
    no_keyring = {"PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}
    return {**inherited, **no_keyring, "BRANCHBOOK_HOME": str(home), "TEST_KEY": KEY, **extra}


class CommandRunner:
    def __init__(self, home):
        self.home = home

    def start(self, *arguments, env=None, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        command = [sys.executable, "-m", "branchbook_app", *map(str, arguments)]
        return subprocess.Popen(command, env=build_environment(self.home, **(env or {})), **options)

    def run(self, *arguments, piped=None, status=0, env=None):
        """Standard output and standard error."""
        exit_status, *outputs = self.run_to_completion(arguments, piped, env)
        out, err = (stream.decode() for stream in outputs)
        assert "Traceback" not in err, err
        assert exit_status == status, out + err
        return out, err

    def run_to_completion(self, arguments, piped, env):
        """The exit status, and the bytes of standard output and standard error."""
        process = self.start(*arguments, env=env, stdin=subprocess.DEVNULL if piped is None else subprocess.PIPE)
        outputs = process.communicate(piped, timeout=COMMAND_TIMEOUT_SECONDS)
        return process.returncode, *outputs

    def run_json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options)[0])


def wait_until(condition, timeout=20):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def get_sent_messages(request):
    """A Chat Completions request as (role, text) pairs."""
    return [(message["role"], _extract_text(message.get("content"))) for message in request.body["messages"]]


def _extract_text(content):
    return "\n\n".join(part.get("text", "") for part in content) if isinstance(content, list) else content
