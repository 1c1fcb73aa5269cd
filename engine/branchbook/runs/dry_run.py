"""Computing what each lane would be sent, without sending or storing anything."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from branchbook.core.call import Request
from branchbook.core.cost_estimate import Quote
from branchbook.core.errors import InputError
from branchbook.core.failure import Failure
from branchbook.core.formatting import UNKNOWN, format_number
from branchbook.core.model import Model, format_context_window, list_capabilities
from branchbook.core.notebook import Lane
from branchbook.core.reply import Reply
from branchbook.core.tree import Tree
from branchbook.providers.protocols.encoded_request import EncodedRequest
from branchbook.providers.protocols.registry import encode_request
from branchbook.runs.budget import check_budget
from branchbook.runs.dependencies import RunDependencies
from branchbook.runs.model_switch import build_switch_tool
from branchbook.runs.prompt import Prompt
from branchbook.runs.prompt_plan import plan_prompt, resolve_lane_models, validate_lanes
from branchbook.runs.request_builder import RequestBuilder
from branchbook.runs.reservations import BudgetWait, Reservation, allocate_budget
from branchbook.runs.routing_rules import route_by_rule

CHECK_HEADINGS = ("known", "protocol", "key", "takes", "tokens of window", "cost")


@dataclass(frozen=True)
class LaneCheck:
    lane: Lane
    # None when its connection is unknown, or does not serve the protocol that it names.
    model: Model | None = None
    has_key: bool = False
    # An estimate, after any adaptations.
    input_tokens: int | None = None
    adaptations: tuple[str, ...] = ()
    quote: Quote | None = None
    # The reason that a routing rule selected this model.
    routing_reason: str = ""
    # The reason that this lane would not be sent.
    problem: str | None = None

    def format_row(self) -> tuple[str, ...]:
        """One entry for each of CHECK_HEADINGS."""
        if (model := self.model) is None:
            return ("no", *[UNKNOWN] * (len(CHECK_HEADINGS) - 1))
        return (
            "yes" if model.known else "no",
            model.connection.protocol,
            "ready" if self.has_key else "missing",
            ", ".join(["text", *list_capabilities(model)]),
            f"≈{format_number(self.input_tokens)} of {format_context_window(model)}",
            str(self.quote or UNKNOWN),
        )


def dry_run_prompt(services: RunDependencies, tree: Tree, prompt: Prompt) -> list[LaneCheck]:
    lanes = prompt.get_lanes(tree)
    validate_lanes(lanes)
    checks = [_resolve_lane(services, lane) for lane in lanes]
    plan = plan_prompt(tree, prompt, [check.lane for check in checks])
    checker = _LaneChecker(services, tree.copy_with(plan.notebook, [plan.cell]), prompt, checks, plan.replies)
    replies = iter(plan.replies)
    return [
        replace(check, problem="It sits out until its last reply is retried, or it is joined to another.")
        if lane_state.kind == "out"
        else checker.check_lane(replace(check, lane=lane_state.lane), next(replies))
        for check, lane_state in zip(checks, plan.lane_states, strict=True)
    ]


def collect_estimates(checks: Sequence[LaneCheck]) -> list[Quote]:
    """The cost estimates of those `checks` whose lanes would be sent."""
    return [check.quote for check in checks if check.quote and not check.problem]


def _resolve_lane(services: RunDependencies, lane: Lane) -> LaneCheck:
    try:
        lane = resolve_lane_models(lane, lambda query: services.resolver.resolve_model(query).ref)
    except InputError as error:
        return LaneCheck(lane, problem=str(error))
    return LaneCheck(lane, services.connections.get_model(lane.model))


class _LaneChecker:
    def __init__(
        self,
        services: RunDependencies,
        tree: Tree,
        prompt: Prompt,
        checks: Sequence[LaneCheck],
        replies: Sequence[Reply],
    ) -> None:
        self._services, self._tree, self._prompt = services, tree, prompt
        self._blobs = {digest: data for attachment in prompt.attachments for digest, data in attachment.blobs.items()}
        models = {check.lane.model: check.model for check in checks}
        paid_calls = [
            (reply.id, model)
            for reply in replies
            if (model := models.get(reply.model)) and services.budget.is_limited(model)
        ]
        rates = {reply_id: services.budget.get_output_rate(model) for reply_id, model in paid_calls}
        # Each lane reserves its share of these, as it would if the prompt were sent.
        self._budgets = [
            replace(budget, pending_rates=rates) for budget in services.budget.list_remaining_budgets(tree.notebook.id)
        ]

    def check_lane(self, check: LaneCheck, reply: Reply) -> LaneCheck:
        services, tree, lane = self._services, self._tree, check.lane
        if check.model and lane.rule:
            try:
                routing = route_by_rule(services, tree, reply, lane.rule, self._blobs)
            except InputError as error:
                return replace(check, problem=str(error))
            check = replace(
                check, lane=lane.copy_with(model=routing.model.ref), model=routing.model, routing_reason=routing.reason
            )
        if (model := check.model) is None:
            return check
        switch_tool = build_switch_tool(services, tree, reply.cell, lane, model) if self._prompt.may_switch else None
        prepared = RequestBuilder(services.store, tree, reply, model, self._blobs, switch_tool).build()
        encoded = encode_request(prepared.request)
        adaptations = (*prepared.adaptations, *encoded.adaptations)
        if names := sorted({image.name for image in prepared.undescribed_images}):
            describer = tree.notebook.context.describer
            adaptations = (*adaptations, f"Will first have {describer} describe {', '.join(names)}, in extra calls")
        has_key = services.connections.has_key(model.connection)
        max_tokens, cache = reply.settings.max_tokens, reply.settings.cache
        prompts = {tree.cells[reply.cell].text: reply.settings}
        output_stats = services.budget.query_output_stats(model, tree.notebook.system, prompts)
        estimate = services.budget.estimate_cost(model, prepared.tokens, max_tokens, output_stats, cache=cache)
        error_message = prepared.failure.message if prepared.failure else None
        try:
            services.connections.validate_model(model)
        except InputError as error:
            error_message = str(error)
        match None if error_message else self._simulate_admission(reply, prepared.request, encoded, estimate):
            case Failure(hinted_message=message):
                error_message = message
            case BudgetWait(limit_name=name):
                adaptations = (*adaptations, f"Will wait for other calls to finish, to stay under the {name} limit")
            case Reservation(is_lowered=True, cap=budget_cap):
                adaptations = (*adaptations, f"Your spending limit lowers the output cap to {budget_cap:,} tokens")
        return replace(
            check,
            has_key=has_key,
            input_tokens=prepared.tokens,
            adaptations=adaptations,
            quote=estimate,
            problem=error_message,
        )

    def _simulate_admission(
        self, reply: Reply, request: Request, encoded: EncodedRequest, estimate: Quote
    ) -> Reservation | BudgetWait | Failure | None:
        spending, tree = self._services.budget, self._tree
        if not (self._budgets and spending.is_limited(request.model)):
            return None
        if (demand := spending.build_demand(tree, reply, request, encoded)) is None:
            return check_budget(
                tree.notebook, request.model, estimate, min(self._budgets, key=lambda budget: budget.usd)
            )
        if isinstance(decision := allocate_budget(demand, self._budgets), Reservation):
            self._budgets = [budget.subtract(reply.id, decision.usd) for budget in self._budgets]
        return decision
