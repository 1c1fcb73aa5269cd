"""Time and memory of importing a large ChatGPT export, and how long a send waits meanwhile.

python -m tests.bench.importing [MEGABYTES]
"""

import json
import os
import random
import statistics
import sys
import tempfile
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import psutil

from branchbook import Workspace
from branchbook_app.server.runtime_tuning import tune_process
from tests.bench.figures import Measurement, report
from tests.support.mock_provider import MockProvider
from tests.support.workspace_fixtures import KEY, write_config

_SEND_EVERY_SECONDS = 0.5


def write_export(path, megabytes, seed=1):
    """Conversations of 1 to 30 turns, a tenth of them regenerated, with the metadata that real exports carry."""
    rng = random.Random(seed)
    words = ["".join(rng.choices("etaoinshrdlucmfwyp", k=rng.randint(2, 9))) for _ in range(5000)] + [
        "naïve",
        "—",
        "\n\n",
    ]
    corpus = " ".join(rng.choices(words, k=4_000_000))
    clock = 1_690_000_000.0

    def new_id():
        return str(uuid.UUID(int=rng.getrandbits(128)))

    def add(mapping, parent, role, length):
        nonlocal clock
        clock += rng.uniform(1, 90)
        node_id, start = new_id(), rng.randrange(len(corpus) - 20_000)
        metadata = {"request_id": new_id(), "timestamp_": "absolute", "message_type": None}
        if role == "assistant":
            metadata |= {"model_slug": rng.choice(["gpt-4o", "gpt-5", "o3"]), "default_model_slug": "auto"}
            metadata |= {"finish_details": {"type": "stop", "stop_tokens": [200002]}, "citations": []}
            metadata |= {"content_references": [], "is_complete": True, "parent_id": parent}
        message = {
            "id": node_id,
            "author": {"role": role, "name": None, "metadata": {}},
            "create_time": clock,
            "update_time": None,
            "content": {"content_type": "text", "parts": [corpus[start : start + length]]},
            "status": "finished_successfully",
            "end_turn": True,
            "weight": 1.0,
            "metadata": metadata,
            "recipient": "all",
            "channel": None,
        }
        mapping[node_id] = {"id": node_id, "message": message, "parent": parent, "children": []}
        mapping[parent]["children"].append(node_id)
        return node_id

    with path.open("w") as file:
        count = 0
        while file.tell() < megabytes * 10**6:
            last, start_time = "root", clock
            mapping = {last: {"id": last, "message": None, "parent": None, "children": []}}
            for _ in range(min(30, 1 + int(rng.expovariate(1 / 6)))):
                prompt = add(mapping, last, "user", rng.randint(20, 600))
                for _ in range(1 + (rng.random() < 0.1)):
                    last = add(mapping, prompt, "assistant", rng.randint(200, 4000))
            count += 1
            record = {"title": f"Chat {count}", "create_time": start_time, "mapping": mapping, "current_node": last}
            file.write(("[" if count == 1 else ", ") + json.dumps(record | {"conversation_id": new_id()}))
        file.write("]")


def measure_send_delay(workspace, provider):
    """Milliseconds from asking until the request has been recorded and has reached the provider."""
    sent, start_time = len(provider.requests), time.perf_counter()
    turn = workspace.ask("Hello", "chat/oak", wait=False)
    while len(provider.requests) == sent:
        time.sleep(0.001)
    delay = (time.perf_counter() - start_time) * 1000
    turn.wait()
    return delay


def watch(job, on_poll=lambda: None):
    """Return the job's seconds, its peak megabytes, and each result of `on_poll`."""
    process, start_time = psutil.Process(), time.perf_counter()
    peak, delays, next_send = 0, [], 0
    while not job.finished:
        peak = max(peak, process.memory_info().rss)
        if time.perf_counter() > next_send:
            delays.append(on_poll())
            next_send = time.perf_counter() + _SEND_EVERY_SECONDS
        time.sleep(0.02)
    assert not job.wait().skipped
    return time.perf_counter() - start_time, peak / 1e6, delays


def measure(megabytes=500):
    tune_process()
    os.environ["TEST_KEY"] = KEY
    with tempfile.TemporaryDirectory() as directory, MockProvider() as provider:
        export, home = Path(directory, "conversations.json"), Path(directory, "home")
        # In a process of its own, so that its memory is not counted.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            pool.submit(write_export, export, megabytes).result()
        write_config(home, provider)
        with Workspace(home) as workspace:
            measure_send_delay(workspace, provider)
            seconds, peak, delays = watch(
                workspace.imports.start(export), lambda: measure_send_delay(workspace, provider)
            )
            again, *_ = watch(workspace.imports.start(export))
    work = f"Importing a {megabytes} MB ChatGPT export"
    yield Measurement(work, seconds, "s", 60, remark=f"{again:.0f} s the second time")
    yield Measurement(f"{work}: memory", peak, "MB", 500)
    yield Measurement(
        f"{work}: a send meanwhile", statistics.median(delays), "ms", remark=f"at worst {max(delays):.0f}"
    )


if __name__ == "__main__":
    report(measure(*map(int, sys.argv[1:])))
