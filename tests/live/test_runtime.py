"""The local back end and its worker process, with a real model."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from branchbook.core.messages import Image, UserMessage
from branchbook.core.model import EndpointCredentials
from branchbook.core.settings import Tool
from branchbook.core.system import event_loop
from branchbook.providers.backends.base import CallAttempt
from branchbook.providers.backends.local.runtime import LocalBackend
from tests.providers.protocols.request_fixtures import build_model, build_request, build_user_message, get_text
from tests.support.workspace_fixtures import wait_until

pytestmark = pytest.mark.xdist_group("real models")

MODEL = build_model(provider="builtin", id="smollm2-135m-instruct", base_url="builtin:", reasoning=False)
POEM = "Write a long poem about the sea."
# A reply that the model cannot end for minutes.
ENDLESS = {"type": "array", "minItems": 900}


@pytest.fixture(scope="module")
def home(tmp_path_factory, model_directory):
    home = tmp_path_factory.mktemp("home")
    LocalBackend(home).add_folder(model_directory)
    return home


@pytest.fixture(scope="module")
def runtime(home):
    runtime = LocalBackend(home)
    yield runtime
    runtime.close()


def start_attempt(runtime, prompt=POEM, timeout=120, **options):
    attempt = CallAttempt(
        build_request(MODEL, [build_user_message(prompt) if isinstance(prompt, str) else prompt], **options)
    )
    event_loop.run(runtime.start_model(MODEL))
    return attempt, event_loop.submit(runtime.send(attempt, EndpointCredentials("builtin:"), timeout))


def run_attempt(runtime, prompt=POEM, **options):
    attempt, future = start_attempt(runtime, prompt, **options)
    future.result()
    return attempt.get_outcome()


def generate_text(runtime, prompt=POEM, **options):
    outcome = run_attempt(runtime, prompt, **{"max_tokens": 8, **options})
    assert outcome.failure is None
    return get_text(outcome)


@contextmanager
def stream_endless_reply(runtime):
    attempt, future = start_attempt(runtime, json_schema=ENDLESS)
    wait_until(lambda: attempt.has_output, 60)
    yield attempt, future
    future.cancel()


def start_worker(runtime):
    runtime.load_model(MODEL.id)
    return psutil.Process(runtime._processes[MODEL.id].worker._process.pid)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_lanes_share_one_process_that_opens_no_socket(runtime):
    with ThreadPoolExecutor(4) as pool:
        [worker] = set(pool.map(start_worker, [runtime] * 4))
    with stream_endless_reply(runtime):
        assert worker.net_connections() == []


def test_usage_counts_the_tokens_that_were_read_and_streamed(runtime):
    attempt, future = start_attempt(runtime, "7", max_tokens=5, temperature=0)
    future.result()
    outcome, timing = attempt.get_outcome(), attempt.get_outcome().timing
    assert (outcome.usage.output_tokens, attempt.version, outcome.receipt.stop_reason) == (5, 5, "length")
    assert (outcome.usage_is_final, outcome.accepted, outcome.receipt.served_model) == (True, True, MODEL.id)
    assert 0 < timing.ttft_ms < timing.last_token_ms <= timing.total_ms
    # This model's tokenizer gives each digit a token.
    assert run_attempt(runtime, "7" * 11, max_tokens=1).usage.input_tokens == outcome.usage.input_tokens + 10


def test_a_stop_sequence_ends_the_reply_before_it(runtime):
    full_text = generate_text(runtime, temperature=0)
    word = full_text.split()[2]
    assert generate_text(runtime, temperature=0, stop=[word]) == full_text[: full_text.index(word)]


def test_a_seed_repeats_a_sampled_reply_even_beside_other_calls(runtime):
    with ThreadPoolExecutor(3) as pool:
        first, _, repeated = pool.map(lambda seed: generate_text(runtime, temperature=1.5, seed=seed), [1, None, 1])
    assert first == repeated != generate_text(runtime, temperature=1.5, seed=2)


def test_a_json_schema_constrains_the_reply(runtime):
    schema = {"type": "string", "enum": ["salt", "fresh"]}
    assert json.loads(generate_text(runtime, json_schema=schema)) in schema["enum"]


def test_overflow_images_and_tools_are_rejected(runtime):
    image = Image(name="a.png", digest="a", size=1, media_type="image/png", width=1, height=1)
    for outcome, kind, message in [
        (run_attempt(runtime, "7" * 9000), "overflow", "maximum context length is 8192"),
        (run_attempt(runtime, UserMessage(parts=(image,)), media={"a": ""}), "bad_request", "only text"),
        (run_attempt(runtime, tools=[Tool(name="add")]), "bad_request", "only text"),
    ]:
        assert (outcome.failure.kind, outcome.failure.status, outcome.accepted) == (kind, 400, False)
        assert message in outcome.failure.message


def test_requests_run_concurrently_and_cancelling_stops_generation(runtime):
    worker = start_worker(runtime)
    with stream_endless_reply(runtime) as (_, future):
        assert generate_text(runtime, max_tokens=2)
        assert not future.done()
    wait_until(lambda: worker.cpu_percent(0.3) < 10, 10)


def test_a_timeout_fails_the_attempt_and_stops_generation(runtime):
    worker = start_worker(runtime)
    assert run_attempt(runtime, timeout=0.5, json_schema=ENDLESS).failure.kind == "timeout"
    wait_until(lambda: worker.cpu_percent(0.3) < 10, 10)


def test_a_crash_fails_the_attempt_and_the_next_one_restarts_the_model(runtime):
    worker = start_worker(runtime)
    with stream_endless_reply(runtime) as (attempt, future):
        worker.kill()
        future.result(10)
    assert attempt.failure.kind == "cut_short" and "ended with status" in attempt.failure.message
    assert get_text(attempt.get_outcome()) and generate_text(runtime, max_tokens=1)


def test_a_model_is_unloaded_when_idle_but_never_during_a_reply(home):
    runtime = LocalBackend(home, idle_seconds=1)
    with stream_endless_reply(runtime) as (_, future):
        worker = start_worker(runtime)
        time.sleep(1.5)
        assert is_alive(worker) and not future.done()
    wait_until(lambda: not is_alive(worker))
    runtime.close()


def test_a_worker_exits_when_its_parent_is_killed(home):
    code = (
        "import pathlib, sys; from branchbook.providers.backends.local.runtime import LocalBackend; "
        "runtime = LocalBackend(pathlib.Path(sys.argv[1])); "
        f"print(runtime.load_model('{MODEL.id}'), flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code, home], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline()
        [worker] = psutil.Process(parent.pid).children()
        parent.kill()
    wait_until(lambda: not is_alive(worker), 10)
