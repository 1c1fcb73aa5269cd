"""Fault injection for child processes, and checks that the ledger matches the requests sent."""

import atexit
import ctypes
import os
import random
import re
import resource
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from branchbook import Workspace
from tests.support import ROOT
from tests.support.workspace_fixtures import build_environment, get_sent_messages

linux_only = pytest.mark.skipif(
    sys.platform != "linux", reason="It limits a child process in a way that only Linux has"
)

KILL_COUNT = int(os.environ.get("BRANCHBOOK_TEST_KILLS", 3))
# Too large for the simulated full disk, even compressed.
LONG_TEXT = "Paid for. " + random.Random(0).randbytes(20_000).hex()

_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE = 24, 1


@contextmanager
def run_script(home, code, *arguments):
    """Run `code` in a child process that uses `home`, and kill it when the block exits."""
    command = [sys.executable, "-u", "-c", code, *map(str, arguments)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=build_environment(home), cwd=ROOT, text=True, **pipes) as child:
        try:
            yield child
        finally:
            child.kill()


def fill_disk(process, max_bytes=4096):
    """Limit the size of each of `process`'s files to `max_bytes`."""
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (max_bytes, resource.RLIM_INFINITY))


def free_disk(process):
    fill_disk(process, resource.RLIM_INFINITY)


def drop_root_override():
    """A `preexec_fn` that drops root's capability to override file permissions."""
    assert os.geteuid() != 0 or ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE, 0, 0, 0) == 0


@contextmanager
def make_read_only(directory):
    modes = {path: path.stat().st_mode for path in (directory, *directory.rglob("*"))}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    try:
        yield
    finally:
        for path, mode in modes.items():
            if path.exists():
                path.chmod(mode)


def load_replies(home):
    """Every reply, with the prompt that it answers, as a process that starts now finds it."""
    with Workspace(home) as workspace:
        trees = [workspace.notebooks.get(item.id) for item in workspace.notebooks.search(limit=10**6)]
        replies = [(tree.get_cell(reply.cell).text, reply) for tree in trees for reply in tree.replies.values()]
        with workspace._store._db.read() as db:
            assert sorted(db.execute("SELECT id FROM replies").fetchall()) == sorted(
                (stored_reply.id,) for _, stored_reply in replies
            )
    return replies


def count_requests(provider):
    # A process that is killed after its headers leaves a request with no body.
    return Counter(
        (get_sent_messages(request)[-1][1], f"chat/{request.model}") for request in provider.requests if request.body
    )


def count_replies(replies):
    return Counter((prompt, reply.model) for prompt, reply in replies)


def limit_resources(megabytes, cpu_seconds):
    """Report memory growth above `megabytes` at exit, and set hard limits on memory and `cpu_seconds`."""

    def read_peak_megabytes():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024

    def check_growth(before):
        if (growth := read_peak_megabytes() - before) > megabytes:
            print(f"Memory grew by {growth} MB", file=sys.stderr)

    atexit.register(check_growth, read_peak_megabytes())
    # This counts the stacks of threads too, which are reserved but hardly used.
    resource.setrlimit(resource.RLIMIT_DATA, (4 * 2**30, 4 * 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time() + cpu_seconds) + 1, resource.RLIM_INFINITY))
