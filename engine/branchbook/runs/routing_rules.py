"""Selecting the model that answers a turn in a lane with a routing rule, and giving the reason."""

from dataclasses import dataclass

from branchbook.core.errors import InputError
from branchbook.core.messages import Blobs, Image
from branchbook.core.model import Model
from branchbook.core.notebook import Rule
from branchbook.core.reply import Reply
from branchbook.core.tree import Tree
from branchbook.providers.history.builder import build_history, iter_attachments
from branchbook.runs.budget import check_budget
from branchbook.runs.dependencies import RunDependencies
from branchbook.runs.request_builder import RequestBuilder

_WINDOW_TOO_SMALL = "window too small"


@dataclass(frozen=True)
class RoutingDecision:
    model: Model
    reason: str


def route_by_rule(
    services: RunDependencies, tree: Tree, reply: Reply, rule: Rule, unsaved_blobs: Blobs | None = None
) -> RoutingDecision:
    has_images = any(isinstance(file, Image) for file in iter_attachments(build_history(tree, reply).messages))
    remaining_budget = services.budget.get_remaining_budget(reply.notebook)

    def find_rejection_reason(model: Model) -> str | None:
        if not services.connections.has_key(model.connection):
            return "no key"
        if has_images and not model.images:
            return "reads no images"
        if tree.notebook.toolbox.tools and not model.tools:
            return "calls no tools"
        tokens = RequestBuilder(services.store, tree, reply, model, unsaved_blobs).build_untruncated().tokens
        token_budget = tree.notebook.context.get_token_budget(model, reply.settings)
        max_tokens, cache = reply.settings.max_tokens, reply.settings.cache
        estimate = (
            services.budget.estimate_cost(model, min(tokens, token_budget), max_tokens, cache=cache)
            if remaining_budget
            else None
        )
        if estimate and check_budget(tree.notebook, model, estimate, remaining_budget):
            return "held by a limit"
        return _WINDOW_TOO_SMALL if tokens > token_budget else None

    rejections: list[tuple[Model, str]] = []
    for model, reason in services.resolver.rank(
        rule.kind, [services.connections.get_recorded_model(ref) for ref in rule.among]
    ):
        if (rejection_reason := find_rejection_reason(model)) is None:
            rejections_text = f" Passed over {_format_rejections(rejections)}." if rejections else ""
            return RoutingDecision(model, f"{rule.label.capitalize()}: {reason}.{rejections_text}")
        rejections.append((model, rejection_reason))
    if small_window_models := [
        model for model, rejection_reason in rejections if rejection_reason == _WINDOW_TOO_SMALL
    ]:
        largest_model = max(small_window_models, key=lambda model: model.context_window)
        return RoutingDecision(
            largest_model, f"{rule.label.capitalize()}: none takes the whole history, and this one takes the most."
        )
    raise InputError(
        f"None of this lane's models can answer: {_format_rejections(rejections)}. Add another to its settings."
    )


def _format_rejections(models: list[tuple[Model, str]]) -> str:
    return ", ".join(f"{model.ref} ({rejection_reason})" for model, rejection_reason in models)
