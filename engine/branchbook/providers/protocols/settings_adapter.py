"""Adapts a lane's settings to what its model supports, and describes each change."""

from branchbook.core.base_model import Json
from branchbook.core.call import Request
from branchbook.core.quirks import Quirks
from branchbook.core.settings import EFFORTS, Effort
from branchbook.providers.protocols.encoded_request import append_schema_instruction, build_cache_breakpoint
from branchbook.providers.protocols.schemas import (
    adapt_for_claude_output,
    find_claude_violation,
    find_strict_violation,
    replace_one_of,
    rewrite_for_strict_mode,
)

# Thinking budgets, for the models that take a number of tokens in place of a level.
THINKING_BUDGETS: dict[Effort, int] = {
    "none": 0,
    "minimal": 1_024,
    "low": 2_048,
    "medium": 8_192,
    "high": 16_384,
    "xhigh": 24_576,
    "max": 24_576,
}
_LABELS = {
    "max_tokens": "The output cap",
    "temperature": "The temperature",
    "effort": "The reasoning effort",
    "stop": "The list of stop sequences",
    "seed": "The seed",
    "json_schema": "The JSON schema",
    "tool_choice": "The tool choice",
    "cache": "The cache setting",
}


class SettingsAdapter:
    """An encoder creates one, applies its protocol's rules, calls `adapt_remaining_settings` and encodes `settings`.

    Model-specific rules apply only to a known model. Any other is sent the settings unchanged.
    """

    def __init__(self, request: Request) -> None:
        self.settings = request.settings
        self.adaptations: list[str] = []
        self._request, self._model, self._quirks = request, request.model, request.model.quirks
        if self._model.known:
            self._adapt_cap()
            self._adapt_effort()

    @property
    def is_reasoning(self) -> bool:
        effort = self.settings.effort
        return self._quirks.reasons_by_default if effort is None else effort != "none"

    @property
    def forces_tool(self) -> bool:
        return self.settings.tool_choice not in (None, "auto", "none")

    @property
    def supported_efforts(self) -> list[Effort]:
        levels = self._quirks.efforts or self._model.efforts or EFFORTS
        return [level for level in levels if level not in self._quirks.rejected_efforts]

    def omit_setting(self, name: str, reason: str) -> None:
        unset = () if name == "stop" else None
        if getattr(self.settings, name) != unset:
            self.settings = self.settings.copy_with(**{name: unset})
            self.adaptations.append(f"{_LABELS[name]} was left out: {reason}")

    def change_setting(self, name: str, value: object, reason: str) -> None:
        old_value = getattr(self.settings, name)
        if value != old_value:
            self.settings = self.settings.copy_with(**{name: value})
            change = "set" if old_value is None else f"changed from {old_value}"
            self.adaptations.append(f"{_LABELS[name]} was {change} to {value}: {reason}")

    def report_ignored(self, name: str, condition: str = "") -> None:
        if getattr(self.settings, name) is not None:
            self.adaptations.append(f"{_LABELS[name]} has no effect: this model ignores it{condition}")

    def omit_cache_setting(self) -> None:
        self.omit_setting("cache", "this provider decides for itself what to cache")

    def adapt_remaining_settings(self) -> None:
        """Adapt the settings whose handling may depend on whether the model reasons."""
        quirks, settings = self._quirks, self.settings
        if quirks.effort_as == "switch" and settings.effort not in (None, "none"):
            self.adaptations.append(
                f"Reasoning was turned on, but not at {settings.effort} effort: it has no levels here"
            )
        if quirks.ignores_seed:
            self.report_ignored("seed")
        if quirks.temperature == "ignored":
            self.report_ignored("temperature")
        elif quirks.temperature == "ignored_if_reasoning" and self.is_reasoning:
            self.report_ignored("temperature", " while it reasons")
        if not self._request.tools:
            self.omit_setting("tool_choice", "there are no tools")
        elif self.forces_tool and settings.tool_choice not in (
            "required",
            *(tool.name for tool in self._request.tools),
        ):
            self.omit_setting("tool_choice", f"there is no tool named {settings.tool_choice}")
        if self._model.known:
            self._adapt_temperature()
            self._adapt_stops()
            self._adapt_schema()
            self._adapt_tool_choice()

    def adapt_system_and_schema(self) -> tuple[str, Json | None]:
        """The system prompt and the output schema to send. A schema that cannot be enforced joins the prompt."""
        system, schema = self._request.system, self.settings.json_schema
        if schema is None:
            return system, None
        if self._quirks.json_schema == "json_only":
            reason = "this provider does not enforce one"
        elif not self._quirks.narrow_schemas:
            return system, schema
        elif feature := find_claude_violation(schema):
            reason = f"this model cannot enforce {feature}"
        else:
            narrowed = adapt_for_claude_output(schema)
            if narrowed != schema:
                self.adaptations.append(
                    "The JSON schema was narrowed: this model allows no extra properties, and reads any keyword "
                    "that it cannot enforce as a description"
                )
            return system, narrowed
        self.adaptations.append(f"The JSON schema was put in the system prompt: {reason}")
        return append_schema_instruction(system, schema), None

    def _adapt_cap(self) -> None:
        cap, limit = self.settings.max_tokens, self._model.max_output
        if self._quirks.continues_output:
            limit = self._model.context_window
        if cap and limit:
            self.change_setting("max_tokens", min(cap, limit), "that is the most that this model writes")

    def _adapt_effort(self) -> None:
        effort, model = self.settings.effort, self._model
        if effort is None:
            return
        if not model.reasoning and model.capability_source != "assumed":
            self.omit_setting("effort", "this model does not reason")
        elif effort not in self.supported_efforts and (effort == "none" or self._quirks.effort_as != "switch"):
            # On a tie, choose the level nearer to "high", as the providers do.
            def get_distance(level: Effort) -> tuple[int, int]:
                rank = EFFORTS.index(level)
                return abs(rank - EFFORTS.index(effort)), abs(rank - EFFORTS.index("high"))

            if levels := [level for level in self.supported_efforts if level != "none"]:
                self.change_setting(
                    "effort", min(levels, key=get_distance), "that is the nearest level that this model has"
                )
            else:
                self.omit_setting("effort", "this model has no levels")

    def _adapt_temperature(self) -> None:
        rule, temperature = self._quirks.temperature, self.settings.temperature
        if rule == "rejected":
            self.omit_setting("temperature", "this model does not take one")
        elif rule == "rejected_if_reasoning" and self.is_reasoning:
            self.omit_setting("temperature", "this model does not take one while it reasons")
        elif temperature is not None:
            max_temperature = self._quirks.max_temperature
            self.change_setting(
                "temperature", min(temperature, max_temperature), "that is the highest that this model takes"
            )

    def _adapt_stops(self) -> None:
        limit, stops = self._quirks.max_stops, self.settings.stop
        if limit == 0:
            self.omit_setting("stop", "this model takes none")
        elif limit and len(stops) > limit:
            self.settings = self.settings.copy_with(stop=stops[:limit])
            self.adaptations.append(f"Only the first {limit} stop sequences were sent: this model takes no more")

    def _adapt_schema(self) -> None:
        if self._quirks.json_schema == "rejected":
            self.omit_setting("json_schema", "this model does not take one")
        elif self._quirks.json_schema == "rejected_with_tools" and self._request.tools:
            self.omit_setting("json_schema", "this model does not take one together with tools")

    def _adapt_tool_choice(self) -> None:
        rule = self._quirks.forced_tool
        if not self.forces_tool:
            return
        if rule == "rejected":
            self.omit_setting("tool_choice", "this model cannot be made to call a tool")
        elif rule == "rejected_if_reasoning" and self.is_reasoning:
            self.omit_setting("tool_choice", "this model cannot be made to call a tool while it reasons")
        elif rule == "rejected_by_name":
            self.change_setting("tool_choice", "required", "this model cannot be told which tool to call")


def build_schema_format(adapter: SettingsAdapter, schema: Json) -> Json:
    """The `json_schema` object of OpenAI's two protocols. It is strict if `schema` can be rewritten to qualify."""
    without_one_of = replace_one_of(schema)
    rewritten = rewrite_for_strict_mode(without_one_of)
    if violation := find_strict_violation(rewritten):
        adapter.adaptations.append(f"The JSON schema was sent as a guide, not enforced: for that, {violation}")
        return {"name": "reply", "schema": schema, "strict": False}
    if without_one_of != schema:
        adapter.adaptations.append("The JSON schema's oneOf was sent as anyOf: strict mode has no oneOf")
    return {"name": "reply", "schema": rewritten, "strict": True}


def build_cache_fields(adapter: SettingsAdapter, quirks: Quirks) -> Json:
    """The prompt cache fields of OpenAI's two protocols."""
    cache = adapter.settings.cache
    if cache and quirks.cache == "options":
        # With explicit breakpoints only, and none given, nothing is cached.
        options = {"off": {"mode": "explicit"}, "short": {"ttl": "30m"}, "long": {"ttl": "12h"}}
        return {"prompt_cache_options": options[cache]}
    if cache and quirks.cache == "cache_control":
        return build_cache_breakpoint(adapter.settings)
    adapter.omit_cache_setting()
    return {}
