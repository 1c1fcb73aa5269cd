"""Feeds each parser mutated input, under memory and time limits.

python -m tests.resilience.fuzz SECONDS [SEED]

Each parser's own tests mutate structure. This mutates bytes, and repeats chunks to find slow paths.
"""

import faulthandler
import itertools
import json
import os
import random
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from branchbook import InputError, Workspace
from branchbook.experiments.datasets.prompts import read_prompt_set
from branchbook.render.markdown.incremental import render_blocks
from tests.formats import test_import_faults as import_faults
from tests.formats.fixtures.exports import EVERY_FORMAT
from tests.providers.protocols.request_fixtures import build_model, decode_chunks, split_randomly
from tests.providers.protocols.test_decoding import FULL_ANSWER, build_frames
from tests.providers.resolver.config_fixtures import ALL, format_config
from tests.render.test_markdown import MARKUP, MATHS, REPLY, SafetyCheckingParser, generate_markup
from tests.resilience.fault_injection import limit_resources
from tests.support.mock_provider import PROTOCOLS
from tests.support.workspace_fixtures import build_environment

MIN_ROUNDS = 40
# No input here is over 100 kB, so one that takes this long has found a path that grows too fast.
INPUT_TIMEOUT_SECONDS = 20
TOKENS = [*(bytes([mark]) for mark in b'[]{}",:\\\r\n\0\xff-'), b"\\ud800", b"1e999", b"null", b"data:", b"<think>"]


def mutate_bytes(data, rng):
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice([0, 1, 3, 20, 200])
        chunk = rng.choice([b"", rng.randbytes(2), rng.choice(TOKENS), data[start:end], data[start:end]])
        data = data[:start] + (chunk * rng.choice([1, 1, 2, 50, 5000]))[:20_000] + data[end:]
    return data


def fuzz_streams(workspace, rng):
    for protocol in PROTOCOLS:
        data = mutate_bytes(b"".join(build_frames(protocol, FULL_ANSWER)), rng)
        outcome = decode_chunks(build_model(protocol), *split_randomly(data, rng, 4))
        for value in filter(None, (*outcome.parts, outcome.receipt, outcome.usage, outcome.failure)):
            assert type(value).model_validate_json(value.model_dump_json()) == value


def fuzz_importers(workspace, rng):
    content = rng.choice(list(EVERY_FORMAT.values()))
    data = json.dumps(import_faults.mutate_json(rng, content)).encode()
    (path := workspace.home / "export.json").write_bytes(rng.choice([data, mutate_bytes(data, rng)]))
    with suppress(InputError):
        for imported in workspace.imports.run(path).imported:
            assert workspace.notebooks.get(imported.notebook).active_branch


def fuzz_prompt_files(workspace, rng):
    files = {
        "a.csv": b'id,prompt\n1,"Hi, you"\n2,Bye\n',
        "a.jsonl": b'{"prompt": "Hi"}\n' * 2,
        "a.txt": b"Hi\n---\nBye",
    }
    name, data = rng.choice(list(files.items()))
    with suppress(InputError):
        assert read_prompt_set(name, mutate_bytes(data, rng)).rows


def fuzz_resolver(workspace, rng):
    query = rng.choice([b"the cheapest claude with vision", b"gpt 5.2 mini via openrouter", b"openai/gpt-5.2 or opus"])
    assert workspace.chooser.resolve(mutate_bytes(query, rng).decode(errors="surrogateescape")).line


def fuzz_renderer(workspace, rng):
    text = rng.choice([REPLY, generate_markup(rng.random(), MARKUP + MATHS)]).encode(errors="replace")
    text = mutate_bytes(text, rng).decode(errors="surrogateescape")
    for block in render_blocks(text[: len(text) // 2], streaming=True) + render_blocks(text):
        SafetyCheckingParser(block)


def main(seconds, first_seed=0):
    limit_resources(megabytes=500, cpu_seconds=seconds + 60)
    with (
        tempfile.TemporaryDirectory() as home,
        patch.dict(os.environ, build_environment(home), clear=True),
        Workspace(home) as workspace,
    ):
        Path(home, "config.toml").write_text(format_config(ALL))
        deadline = time.monotonic() + seconds
        for rounds in itertools.count():
            if rounds >= MIN_ROUNDS and time.monotonic() > deadline:
                break
            for target in (fuzz_streams, fuzz_importers, fuzz_prompt_files, fuzz_resolver, fuzz_renderer):
                faulthandler.dump_traceback_later(INPUT_TIMEOUT_SECONDS, exit=True)
                try:
                    target(workspace, random.Random(first_seed + rounds))
                except Exception as error:
                    error.add_note(f"{target.__name__} failed with seed {first_seed + rounds}")
                    raise
        faulthandler.cancel_dump_traceback_later()
    print(f"{rounds} rounds")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
