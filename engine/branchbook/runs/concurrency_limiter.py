"""Concurrency limits and the circuit breaker, which experiments and the judge share."""

import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from branchbook.core.experiment import Experiment
from branchbook.core.model import Billing, Connection, Model
from branchbook.providers.connections.service import ConnectionService

WAITING_NOTE = "Waiting for another experiment or judge on the same connection"
# A local server usually queues excess requests, which would inflate the time to first token.
DEFAULT_LIMITS: Mapping[Billing, int] = {"key": 8, "plan": 4, "local": 1}

# The maximum number of concurrent calls, by connection name or model reference.
type ConcurrencyLimits = Mapping[str, int]


def get_connection_limit(
    connections: ConnectionService, connection: Connection, defaults: Mapping[Billing, int] = DEFAULT_LIMITS
) -> int:
    """Return the `concurrency` setting of `connection`, or else the entry of `defaults` for its billing."""
    return connections.get_resolved(connection.name).settings.concurrency or defaults[connection.billing]


def get_experiment_limits(connections: ConnectionService, experiment: Experiment, model: Model) -> ConcurrencyLimits:
    connection = model.connection
    limit = experiment.concurrency or get_connection_limit(connections, connection)
    if experiment.kind != "repeat":
        return {connection.name: limit}
    # A repeat measures latency, which concurrent calls to one model or one local server would inflate.
    return {connection.name: 1 if connection.billing == "local" else limit, model.ref: 1}


class ConcurrencyLimiter:
    """Counts a workspace's running calls by name. Each caller compares the counts with its own limits."""

    def __init__(self) -> None:
        self._running_counts = Counter[str]()
        self._lock = threading.Lock()

    def try_acquire(self, limits: ConcurrencyLimits) -> bool:
        with self._lock:
            if has_capacity := all(self._running_counts[name] < limit for name, limit in limits.items()):
                self._running_counts.update(limits.keys())
        return has_capacity

    def release(self, limits: ConcurrencyLimits) -> None:
        with self._lock:
            self._running_counts.subtract(limits.keys())


@dataclass
class CircuitBreaker:
    """Opens after `failure_threshold` consecutive failures, and stays open for the rest of its run."""

    failure_threshold: int
    consecutive_failure_count: int = 0
    is_open: bool = False

    def record_result(self, *, failed: bool) -> None:
        self.consecutive_failure_count = self.consecutive_failure_count + 1 if failed else 0
        self.is_open |= self.consecutive_failure_count >= self.failure_threshold
