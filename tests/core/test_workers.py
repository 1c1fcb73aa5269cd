from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from branchbook.core.system.workers import PredicateWorker, WorkerExitedError, WorkerProcess

ECHO_WORKER = """
import sys
from branchbook.core.system.workers import ParentChannel
parent = ParentChannel()
while (message := parent.messages.get()) != "exit":
    print("a library's log line", flush=True)
    parent.send(message, b"a\\nb" if message == 3 else b"")
sys.exit("fatal error")
"""


@pytest.fixture
def echo_worker(tmp_path):
    (tmp_path / "echo_worker.py").write_text(ECHO_WORKER)
    with closing(WorkerProcess("echo_worker", {"PYTHONPATH": str(tmp_path)})) as worker:
        yield worker


def test_messages_round_trip_until_the_worker_exits(echo_worker):
    assert echo_worker.call({"text": "a\nb\ud800"}) == {"text": "a\nb\ud800"}
    assert echo_worker.receive_payload(echo_worker.call(3)) == b"a\nb"
    with pytest.raises(WorkerExitedError, match=r"status 1 \(fatal error\)"):
        echo_worker.call("exit")
    with pytest.raises(WorkerExitedError, match="status 1"):
        echo_worker.call("again")


def test_kill_unblocks_a_reader(echo_worker):
    with ThreadPoolExecutor() as executor:
        response = executor.submit(echo_worker.receive)
        echo_worker.kill()
    assert isinstance(response.exception(), WorkerExitedError)


def test_a_predicate_worker_restarts_after_a_timeout():
    with closing(PredicateWorker("branchbook.reviewing.check_worker")) as worker:
        assert worker.call("pattern", "(a+)+$", "a" * 50 + "b", timeout_seconds=0.05) is None
        assert worker.call("pattern", "b", "abc", timeout_seconds=5) is True
