"""The views for users' SQL. They are created for each query, so they can change without a migration."""

from dataclasses import dataclass

from branchbook.store.call_filter import WAS_SENT


@dataclass(frozen=True)
class SqlColumn:
    name: str
    description: str
    # Its SQL expression, if that differs from `name`.
    source: str = ""


@dataclass(frozen=True)
class SqlView:
    name: str
    description: str
    source: str
    columns: tuple[SqlColumn, ...]

    @property
    def definition(self) -> str:
        columns = ", ".join(f'{column.source or column.name} AS "{column.name}"' for column in self.columns)
        return f"CREATE VIEW {self.name} AS SELECT {columns} FROM {self.source}"


_NOTEBOOK = SqlColumn("notebook", "The notebook's id")
_CREATED = SqlColumn("created", "When it was made", "timezone('UTC', created)")
_CELL = (
    SqlColumn("id", "The cell's id"),
    _NOTEBOOK,
    SqlColumn("parent", "The cell before it"),
    SqlColumn("kind", "prompt, note or switch"),
    SqlColumn("text", "What was typed"),
    SqlColumn("expected", "The right answer, if one was given", "detail ->> 'expected'"),
    _CREATED,
)
_REPLY = (
    SqlColumn("id", "The reply's id"),
    _NOTEBOOK,
    SqlColumn("cell", "The id of the prompt that it answers"),
    SqlColumn("follows", "The reply that it continues"),
    SqlColumn("model", "CONNECTION/MODEL_ID"),
    SqlColumn("connection", "The first part of the model's name", "split_part(model, '/', 1)"),
    SqlColumn("purpose", "answer, retry, summary, description or judge"),
    SqlColumn("status", "running, complete, failed, stopped or interrupted"),
    SqlColumn("imported", "True if it came from a file, and so is not your spending"),
    _CREATED,
    SqlColumn("text", "The answer"),
    SqlColumn("reasoning", "The reasoning, where the model showed it"),
    SqlColumn(
        "citations",
        "The sources that the provider attached, each with a url and a title",
        "json_extract(detail, '$.parts[*].citations[*]')::JSON::STRUCT(url VARCHAR, title VARCHAR)[]",
    ),
    SqlColumn("input_tokens", "With cache reads and writes"),
    SqlColumn("cache_read_tokens", "Input read from a cache"),
    SqlColumn("cache_write_tokens", "Input written to a cache"),
    SqlColumn("output_tokens", "With reasoning"),
    SqlColumn("reasoning_tokens", "Output spent on reasoning"),
    SqlColumn("web_searches", "Searches that the provider ran"),
    SqlColumn("cost_usd", "NULL when unknown or not billed"),
    SqlColumn("cost_source", "reported, computed, estimated, plan, free, unbilled or unknown"),
    SqlColumn("cost_reason", "Why the cost is an estimate", "nullif(detail ->> '$.cost.reason', '')"),
    SqlColumn("budget_cap", "The output cap, if a spending limit lowered it", "(detail ->> 'budget_cap')::BIGINT"),
    SqlColumn("cache_saved_usd", "Saved by cache reads, less the extra for writes"),
    SqlColumn("ttft_ms", "To the first token of any kind"),
    SqlColumn("first_answer_ms", "To the first token of the answer"),
    SqlColumn("total_ms", "To the end"),
    SqlColumn("tokens_per_second", "The speed of writing"),
    SqlColumn(
        "error_kind",
        "Why it failed: auth, rate_limit, timeout and so on. limit if a spending limit cut it off",
    ),
    SqlColumn("error_message", "The cause in words", "detail ->> '$.error.message'"),
    SqlColumn("adaptations", "How its history was changed for the model", "detail ->> '$.adaptations[*]'"),
)

VIEWS = (
    SqlView(
        "replies",
        "Every model call that was sent, including those of deleted and erased notebooks",
        f"(FROM book.calls UNION ALL BY NAME FROM book.running) WHERE {WAS_SENT}",
        _REPLY,
    ),
    SqlView("cells", "Prompts, notes and switches", "book.cells", _CELL),
    SqlView("prompts", "The cells that are prompts", "book.cells WHERE kind = 'prompt'", _CELL),
    SqlView(
        "notebooks",
        "Every notebook that has not been erased",
        "book.notebooks",
        (
            SqlColumn("id", "The notebook's id"),
            SqlColumn("title", "Its title"),
            SqlColumn("system", "Its system prompt", "coalesce(detail ->> 'system', '')"),
            SqlColumn("deleted", "True if it is deleted, and can still be restored"),
            SqlColumn("created", "When it was made", "(detail ->> 'created')::TIMESTAMPTZ"),
            SqlColumn("updated", "When it was last used", "timezone('UTC', updated)"),
        ),
    ),
    SqlView(
        "votes",
        "Verdicts on cells, by people and by judge models",
        "book.votes",
        (
            _NOTEBOOK,
            SqlColumn("cell", "The cell's id"),
            SqlColumn("voter", "The name on an imported vote, and otherwise NULL", "nullif(voter, '')"),
            SqlColumn("judge", "The model that voted, or NULL for a person", "nullif(judge, '')"),
            SqlColumn("among", "The ids of the replies compared"),
            SqlColumn("models", "Their models, in the same order"),
            SqlColumn("best", 'One id is a win, several a tie, and none "all bad"'),
            SqlColumn("blind", "True if the models' names were hidden"),
            SqlColumn("reason", "The reason given", "detail ->> 'reason'"),
            _CREATED,
        ),
    ),
    SqlView(
        "marks",
        "Notes and tags on replies",
        "book.marks",
        (
            _NOTEBOOK,
            SqlColumn("reply", "The reply's id"),
            SqlColumn("note", "The note"),
            SqlColumn("tags", "A list of tags"),
        ),
    ),
)
