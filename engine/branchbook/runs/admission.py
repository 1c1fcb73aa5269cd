"""The last step before a request is sent: it is checked against the limits and recorded, in one transaction."""

from dataclasses import dataclass

from branchbook.core.call import Request
from branchbook.core.failure import Failure
from branchbook.core.reply import Reply
from branchbook.providers.protocols.encoded_request import EncodedRequest
from branchbook.runs.active_call import ActiveCall, mark_as_sent
from branchbook.runs.budget import BudgetService
from branchbook.runs.reservations import (
    BudgetWait,
    RemainingBudget,
    Reservation,
    ReservationRequest,
    allocate_budget,
    check_unpriced,
)
from branchbook.store.store import Store

# None admits a call that needs no reservation.
type AdmissionDecision = Reservation | BudgetWait | Failure | None


@dataclass(eq=False)
class AdmissionTicket:
    """A call that is waiting for admission."""

    call: ActiveCall
    request: Request
    # The reply as it is stored if it is admitted without a reservation.
    sent_reply: Reply
    is_limited: bool
    # None if no limit applies, or the model has no known price.
    demand: ReservationRequest | None
    decision: AdmissionDecision = None
    # `Store.get_version` at the time of the decision.
    store_version: object = None


class AdmissionController:
    def __init__(self, store: Store, budget_service: BudgetService) -> None:
        self._store, self._budget = store, budget_service
        self._queue: dict[str, AdmissionTicket] = {}

    def create_ticket(self, call: ActiveCall, request: Request, encoded: EncodedRequest) -> AdmissionTicket:
        """Build the ticket for `call`. This does the slow work, such as loading prices, before the store is locked."""
        reply, is_limited = call.reply, self._budget.is_limited(request.model)
        demand = None
        if is_limited:
            demand = self._budget.build_demand(self._store.get_tree(reply.notebook), reply, request, encoded)
        return AdmissionTicket(call, request, mark_as_sent(reply, request), is_limited, demand)

    def decide(self, ticket: AdmissionTicket) -> AdmissionDecision:
        """Tickets that arrive while the store is busy are decided together, by the first thread to get its lock."""
        reply_id = ticket.sent_reply.id
        self._queue[reply_id] = ticket
        with self._store.write_lock:
            if reply_id in self._queue:
                try:
                    self._decide_batch(list(self._queue.values()))
                finally:
                    self._queue.pop(reply_id, None)
        return ticket.decision

    def _decide_batch(self, tickets: list[AdmissionTicket]) -> None:
        admitted: dict[AdmissionTicket, Reply] = {}
        # Other processes are locked out from the first read to the commit. A decision to wait writes nothing.
        with self._store.read_transaction():
            notebook_ids = {ticket.sent_reply.notebook for ticket in tickets if ticket.is_limited}
            budgets = {notebook_id: self._budget.list_remaining_budgets(notebook_id) for notebook_id in notebook_ids}
            for ticket in tickets:
                reply = ticket.sent_reply
                decision = ticket.decision = self._decide_ticket(ticket, budgets.get(reply.notebook, []))
                if isinstance(decision, Reservation):
                    budget_cap = decision.cap if decision.is_lowered else None
                    admitted[ticket] = reply.copy_with(expected_usd=decision.usd, budget_cap=budget_cap)
                    budgets = _subtract_reservation(budgets, reply, decision)
                elif decision is None:
                    admitted[ticket] = reply
            if admitted:
                self._store.update_replies(list(admitted.values()))
            version = self._store.get_version()
        for ticket in tickets:
            ticket.store_version = version
            ticket.call.reply = admitted.get(ticket, ticket.call.reply)
            del self._queue[ticket.sent_reply.id]

    def _decide_ticket(self, ticket: AdmissionTicket, budgets: list[RemainingBudget]) -> AdmissionDecision:
        if not (ticket.is_limited and budgets):
            return None
        if ticket.demand:
            return allocate_budget(ticket.demand, budgets)
        model, notebook = ticket.request.model, self._store.get_tree(ticket.sent_reply.notebook).notebook
        tightest = min(budgets, key=lambda budget: budget.usd)
        return check_unpriced(model, tightest, is_allowed=model.ref in notebook.unpriced_allowed)


def _subtract_reservation(
    budgets: dict[str, list[RemainingBudget]], reply: Reply, reservation: Reservation
) -> dict[str, list[RemainingBudget]]:
    """`budgets` is by notebook id. The monthly limit is shared by every notebook."""
    return {
        notebook_id: [
            budget.subtract(reply.id, reservation.usd)
            if notebook_id == reply.notebook or budget.name == "monthly"
            else budget
            for budget in notebook_budgets
        ]
        for notebook_id, notebook_budgets in budgets.items()
    }
