"""The services that a run depends on."""

import asyncio
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakValueDictionary

from branchbook.core.system.jobs import JobRegistry
from branchbook.providers.connections.service import ConnectionService
from branchbook.providers.resolver.service import ModelResolverService
from branchbook.runs.admission import AdmissionController
from branchbook.runs.budget import BudgetService
from branchbook.runs.concurrency_limiter import ConcurrencyLimiter
from branchbook.runs.recorder import Recorder
from branchbook.runs.tools.mcp_servers import McpServerPool
from branchbook.store.store import Store


@dataclass(frozen=True)
class RunDependencies:
    store: Store
    connections: ConnectionService
    recorder: Recorder
    tool_servers: McpServerPool
    resolver: ModelResolverService
    budget: BudgetService
    jobs: JobRegistry = field(default_factory=JobRegistry)
    concurrency_limiter: ConcurrencyLimiter = field(default_factory=ConcurrencyLimiter)
    # One lock per summary or description, so that only the first lane that needs it pays for it.
    auxiliary_call_locks: WeakValueDictionary[str, asyncio.Lock] = field(default_factory=WeakValueDictionary)

    @cached_property
    def admission(self) -> AdmissionController:
        return AdmissionController(self.store, self.budget)
