import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest

from branchbook.core.errors import InputError
from branchbook.providers.catalog.config_file import ConfigFile

FULL_CONFIG = """\
discover = false   # only these

[limits]
notebook_usd = 5
monthly_usd = 50.10

# Ask Finance before changing this.
[connections.work]
provider = "anthropic"
base_url = "http://127.0.0.1:9000"   # the gateway
protocol = "anthropic"
api_key_env = "WORK_KEY"
billing = "plan"
plan = "Team Max"
discover = false

[connections.work.models."claude-opus-5-6"]
context_window = 200000
images = true
prices = { input = 4, output = 20, cache_read = 0.2, cache_write = 5 }
"""
WORK_CONNECTION = '[connections.work]\nprovider = "openai"\n'


@pytest.fixture
def config_file(tmp_path):
    return ConfigFile(tmp_path / "config.toml")


def write_and_read(config_file, text):
    config_file.path.write_bytes(text.encode())
    return config_file.read()


def test_reads_every_setting_and_follows_the_file(config_file):
    assert config_file.read().discover
    config = write_and_read(config_file, FULL_CONFIG)
    assert config is config_file.read()
    assert config.limits.monthly_usd == Decimal("50.10")
    assert config.connections["work"].models["claude-opus-5-6"].prices.cache_read == Decimal("0.2")
    assert write_and_read(config_file, FULL_CONFIG.replace("usd = 5\n", "usd = 6\n")).limits.notebook_usd == 6


def test_a_file_from_another_editor_reads_the_same(config_file):
    unnormalized = (
        FULL_CONFIG.replace('"anthropic"', '"Anthropic "').replace('"plan"', '"PLAN"').replace(":9000", ":9000/")
    )
    assert write_and_read(config_file, "\ufeff" + unnormalized.replace("\n", "\r\n")) == write_and_read(
        config_file, FULL_CONFIG
    )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("discover = false\n[connections.work\n", "line 2"),
        ('discover = "no"', "discover must be true or false"),
        ("[limits]\nmonthly_usd = -1", "limits.monthly_usd must be greater than or equal to 0"),
        ("[limits]\nmonthly_usd = nan", "limits.monthly_usd must be a finite number"),
        ("[limit]\nmonthly_usd = 1", "Did you mean limits?"),
        ("[[connections]]\nname = 'a'", "connections must be a table"),
        (
            WORK_CONNECTION + 'base-url = "http://a"',
            "connections.work.base-url is not a setting. Did you mean base_url?",
        ),
        (WORK_CONNECTION + 'base_url = "localhost:80"', "base_url must be an address"),
        (WORK_CONNECTION + 'base_url = "http://a:port"', "base_url must be an address"),
        (WORK_CONNECTION + 'protocol = "grpc"', "protocol must be 'openai-chat'"),
        (WORK_CONNECTION + 'protocol = "gemini"', "needs a base_url, or a protocol that it serves"),
        (WORK_CONNECTION + "models.oak.context_window = true", "oak.context_window must be a whole number"),
        (WORK_CONNECTION + "models.oak.prices.inptu = 1", "Did you mean input?"),
        (WORK_CONNECTION + "[connections.work.models.gpt-5.5]\ntools = true", "in quotes"),
        ('[connections.work]\nprovider = "antropic"', "Did you mean anthropic?"),
        ('[connections.work]\nprovider = "custom"', "needs a base_url"),
        ("[connections.work]", "provider is missing"),
        ('[connections."a/b"]\nprovider = "openai"', "must be named with"),
        ("a = " + "[" * 5000, "deep"),
    ],
)
def test_a_config_error_names_the_file_and_field(config_file, text, expected_message):
    with pytest.raises(InputError) as exc_info:
        write_and_read(config_file, text)
    assert expected_message in str(exc_info.value)
    assert str(config_file.path) in str(exc_info.value)


@pytest.mark.parametrize("key", ["sk-ant-Qx7", "gsk_Qx7", "AIzaQx7", "Qx70a1b2c3d4e5f60718293a4b5c6d7e"])
@pytest.mark.parametrize(
    "line",
    [
        'api_key = "{}"',
        "api_key = {}",
        'api_key_env = "{}"',
        'billing = "{}"',
        'discover = "{}"',
        'base_url = "https://a.invalid/?key={}"',
        'base_url = "https://me:{}@a.invalid"',
        "{} = true",
        "{}",
    ],
)
def test_a_pasted_key_is_rejected_and_not_echoed(config_file, line, key):
    with pytest.raises(InputError) as exc_info:
        write_and_read(config_file, WORK_CONNECTION + line.format(key))
    assert "Qx7" not in str(exc_info.value)


@pytest.mark.parametrize("name", ["MyCompanyOpenAIKey", "AZURE_GPT4O_EASTUS2_KEY", "work_key"])
def test_a_variable_name_is_not_mistaken_for_a_key(config_file, name):
    assert (
        write_and_read(config_file, f'{WORK_CONNECTION}api_key_env = "{name}"').connections["work"].api_key_env == name
    )


def test_corrupt_files_raise_only_input_errors(config_file):
    rng, rejected_count = random.Random(3), 0
    for _ in range(300):
        data = bytearray(FULL_CONFIG.encode())
        start = rng.randrange(len(data))
        data[start : start + rng.randrange(8)] = rng.choice([b"", b".", b'"', b"[", b"\xff", b"\n", b"1"])
        config_file.path.write_bytes(data)
        try:
            config_file.read()
        except InputError:
            rejected_count += 1
    assert rejected_count > 100


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_an_edit_changes_only_its_own_line(config_file, line_ending):
    write_and_read(config_file, FULL_CONFIG.replace("\n", line_ending))
    config_file.edit({("connections", "work", "base_url"): "http://127.0.0.1:9001", ("absent", "too"): None})
    assert config_file.path.read_bytes().decode() == FULL_CONFIG.replace("9000", "9001").replace("\n", line_ending)


@pytest.mark.parametrize(
    "text",
    [
        WORK_CONNECTION,
        'connections = { work = { provider = "openai" } }',
        'connections.work.provider = "openai"\ndiscover = false',
        WORK_CONNECTION + "[limits]\nmonthly_usd = 1\n[connections.groq]\n[connections.work.models.elm]\n",
    ],
)
def test_edits_fit_any_layout(config_file, text):
    before = write_and_read(config_file, text)
    config_file.edit({("connections", "work", "models", "a.b/c:d", "prices", "input"): 1.5})
    config_file.edit({("connections", "new", "provider"): "groq"})
    after = config_file.read()
    assert after.connections["work"].models["a.b/c:d"].prices.input == Decimal("1.5")
    assert (after.discover, after.limits) == (before.discover, before.limits)
    config_file.edit({("connections", "work"): None})
    assert set(config_file.read().connections) == {*before.connections, "new"} - {"work"}


@pytest.mark.parametrize(("text", "value"), [("discover = [", True), ("discover = true", "maybe")])
def test_an_edit_neither_overwrites_a_broken_file_nor_breaks_one(config_file, text, value):
    config_file.path.write_text(text)
    with pytest.raises(InputError):
        config_file.edit({("discover",): value})
    assert config_file.path.read_text() == text


def test_a_failed_write_leaves_the_file_unchanged(config_file, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    write_and_read(config_file, FULL_CONFIG)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with suppress(InputError):
        config_file.edit({("discover",): True})
    assert config_file.path.read_text() == FULL_CONFIG


def test_concurrent_edits_are_all_applied(config_file):
    def add_connection(number):
        ConfigFile(config_file.path).edit({("connections", f"c{number}", "provider"): "groq"})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_connection, range(8)))
    assert len(config_file.read().connections) == 8
