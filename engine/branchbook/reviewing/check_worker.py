"""Runs pattern and schema checks in a worker process, since Python's `re` cannot otherwise be interrupted."""

import re
import time
from collections.abc import Sequence

from branchbook.core.feedback import Check
from branchbook.core.system.workers import PredicateWorker, serve_predicate
from branchbook.reviewing.checks import matches_schema

TEXT_TIMEOUT_SECONDS = 2.0
# The timeout of one check over all texts is the base, plus an allowance for each text.
_BASE_TIMEOUT_SECONDS, _SECONDS_PER_TEXT = 10, 0.01


def create_worker() -> PredicateWorker:
    return PredicateWorker("branchbook.reviewing.check_worker")


def run_check_in_worker(worker: PredicateWorker, check: Check, texts: Sequence[str]) -> list[bool] | None:
    """Return whether each of `texts` matches the pattern or fits the schema, or None after a timeout."""
    deadline, results = time.monotonic() + _BASE_TIMEOUT_SECONDS, []
    if check.kind == "schema":
        # Loading the validator must not count against the first text's timeout.
        worker.call("schema", "{}", "0", timeout_seconds=_BASE_TIMEOUT_SECONDS)
    for text in texts:
        result = worker.call(check.kind, check.value, text, timeout_seconds=TEXT_TIMEOUT_SECONDS)
        deadline += _SECONDS_PER_TEXT
        if result is None or time.monotonic() > deadline:
            return None
        results.append(result)
    return results


if __name__ == "__main__":
    serve_predicate(
        lambda kind, value, text: matches_schema(text, value) if kind == "schema" else re.search(value, text)
    )
