"""Queries for votes and unvoted cells across notebooks, without loading their trees."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from branchbook.core.errors import InputError
from branchbook.core.feedback import Contender, Scope, Vote, exclude_replies
from branchbook.core.settings import Settings
from branchbook.core.tree import Tree
from branchbook.store.call_filter import IS_CUT_BY_BUDGET
from branchbook.store.clusters import load_clusters
from branchbook.store.duckdb.connection_manager import Database
from branchbook.store.row_mapping import parse_cell


class CellRef(NamedTuple):
    notebook: str
    cell: str


class VoteRecord(NamedTuple):
    """A vote, as contenders and their positions among those compared."""

    cell: str
    among: tuple[Contender, ...]
    best: tuple[int, ...]
    blind: bool
    # A judge's score for each of `among`. Empty for a person's vote.
    scores: tuple[float, ...]
    cluster: str


class VerdictPair(NamedTuple):
    """The replies that a person and a judge each named best on one cell."""

    person_best: set[str]
    judge_best: set[str]
    cluster: str


# A lane's newest call is the last step of its latest attempt. Parsing `detail` is the slow part, so it is done once.
# An earlier attempt can be on view only if it is selected, joined or continued. The tree decides those cells.
_UNVOTED_CELLS = """
    WITH answers AS (
        SELECT id, cell, follows, status, detail ->> ['lane', 'serial'] AS lane_serial FROM calls
        WHERE purpose = 'answer' AND {scope}
    ), seen AS (
        SELECT unnest(among) AS id FROM votes WHERE voter = '' AND judge = '' AND {scope}
    ), referenced AS (
        SELECT earlier.id FROM answers earlier JOIN answers later ON later.follows = earlier.id
        WHERE later.cell != earlier.cell
        UNION ALL SELECT unnest(detail ->> '$.selected_attempts[*]') FROM notebooks
        UNION ALL SELECT detail ->> 'joined' FROM notebooks
    ), lanes AS (
        SELECT cell,
            arg_max_null(if(status = 'complete', id NOT IN (FROM seen), NULL), lane_serial[2]::BIGINT) AS is_unseen,
            min(lane_serial[2]::BIGINT) FILTER (id IN (FROM referenced))
                < max(lane_serial[2]::BIGINT) AS uses_earlier_attempt
        FROM answers GROUP BY cell, lane_serial[1]
    ), matches AS (
        SELECT cell AS id, bool_or(uses_earlier_attempt) AS needs_tree FROM lanes GROUP BY cell
        HAVING needs_tree OR (count(is_unseen) > 1 AND bool_or(is_unseen))
    )
    SELECT notebook, id, needs_tree FROM cells JOIN matches USING (id)
    WHERE id NOT IN (SELECT cell FROM running WHERE purpose = 'answer') ORDER BY created, id
"""
# A judge that ran in two homes leaves two verdicts on a cell once they are merged. The later one counts.
_LATEST_VERDICT = "QUALIFY judge = '' OR row_number() OVER (PARTITION BY cell, judge ORDER BY created DESC, voter) = 1"
_CHECKED_CELLS = """
    (SELECT notebook, id AS cell, detail FROM cells) WHERE {scope} AND (
        list_count(detail ->> ['$.expected', '$.checks[0]']) > 0
        OR notebook IN (SELECT id FROM notebooks WHERE json_array_length(detail, 'checks') > 0))
"""
_VERSION_TOKEN = """
    SELECT (SELECT count(*) FROM calls), (SELECT bit_xor(hash(id)) FROM running),
        (SELECT bit_xor(hash(detail)) FROM notebooks WHERE NOT deleted),
        (SELECT bit_xor(hash(reply, tags)) FROM marks),
        (SELECT bit_xor(hash(cell, among)) FROM votes WHERE voter = '' AND judge = '')
"""


class ReviewRepository:
    def __init__(self, db: Database) -> None:
        self._db = db

    def list_unvoted_cells(self, scope: Scope, get_tree: Callable[[str], Tree]) -> list[CellRef]:
        """The cells for which `Tree.needs_vote` holds, oldest first. Few of them need `get_tree`."""
        return [
            CellRef(notebook_id, cell_id)
            for notebook_id, cell_id, needs_tree in self._query_rows(_UNVOTED_CELLS, scope)
            if not needs_tree or get_tree(notebook_id).needs_vote(cell_id)
        ]

    def get_version_token(self) -> tuple[Any, ...]:
        """A value that changes whenever `list_unvoted_cells` may have, and is much cheaper to query."""
        return self._db.fetch_rows(_VERSION_TOKEN)[0]

    def count_user_votes(self, scope: Scope) -> int:
        return int(
            self._query_rows("SELECT count(*) FROM votes WHERE voter = '' AND judge = '' AND {scope}", scope)[0][0]
        )

    def list_vote_records(self, scope: Scope, judge: str) -> list[VoteRecord]:
        """People's votes if `judge` is empty, and otherwise that judge's."""
        votes = f"FROM votes WHERE judge = $judge AND {{scope}} {_LATEST_VERDICT if judge else ''}"
        replies = f"""
            SELECT id, cell, model, coalesce(detail ->> 'settings', json_object()), {IS_CUT_BY_BUDGET} FROM calls
            WHERE id IN (SELECT unnest(among) {votes}) AND {{scope}}
        """
        rows_with_systems = f"""
            SELECT id, text, detail FROM (SELECT *, id AS cell FROM cells) WHERE id IN (SELECT cell {votes})
            AND {{scope}} AND (detail ->> 'fresh') = 'true' AND (detail ->> '$.lanes[0].settings.system') IS NOT NULL
        """
        build_contender = cache(
            lambda model, fields, row: Contender.from_settings(model, Settings.model_validate_json(fields), row)
        )
        with self._db.write_lock, self._db.read() as db:
            details = self._query_rows(f"SELECT detail {votes} ORDER BY cell, voter", scope, judge=judge)
            if not (stored_votes := [Vote.model_validate_json(detail) for (detail,) in details]):
                return []
            cell_systems = {
                id_: parse_cell(*row).row_system_prompt
                for id_, *row in self._query_rows(rows_with_systems, scope, judge=judge)
            }
            reply_rows = self._query_rows(replies, scope, judge=judge)
            clusters = load_clusters(db, {vote.notebook for vote in stored_votes}, {vote.cell for vote in stored_votes})
        by_id = {
            id_: build_contender(model, settings, cell_systems.get(cell))
            for id_, cell, model, settings, _ in reply_rows
        }
        cut_ids = {id_ for id_, *_, is_cut in reply_rows if is_cut}
        return [
            VoteRecord(
                vote.cell,
                tuple(by_id[reply] for reply in vote.among),
                tuple(map(vote.among.index, vote.best)),
                vote.blind,
                tuple(map(vote.scores.__getitem__, vote.among)) if vote.scores.keys() >= set(vote.among) else (),
                clusters.get(vote.cell, vote.cell),
            )
            for vote in filter(None, (exclude_replies(vote, cut_ids) for vote in stored_votes))
        ]

    def list_verdict_pairs(self, scope: Scope, judge: str) -> list[VerdictPair]:
        """The choices of a person and of `judge` on the same replies. The user's own vote takes precedence."""
        query = f"""
            WITH scoped AS (
                SELECT notebook, cell, voter, judge, best, list_sort(among) AS among FROM votes
                WHERE {{scope}} {_LATEST_VERDICT}
            )
            SELECT any_value(person.notebook), cell, arg_min(person.best, person.voter), any_value(model.best)
            FROM scoped person JOIN scoped model USING (cell, among)
            WHERE person.judge = '' AND model.judge = $judge GROUP BY cell
        """
        with self._db.read() as db:
            rows = self._query_rows(query, scope, judge=judge)
            clusters = load_clusters(db, {row[0] for row in rows}, {row[1] for row in rows})
        return [VerdictPair(set(person), set(model), clusters.get(cell, cell)) for _, cell, person, model in rows]

    def count_verdicts_by_judge(self, scope: Scope) -> dict[str, int]:
        """The number of verdicts by each judge in `scope`, in descending order."""
        query = (
            "SELECT judge, count(DISTINCT cell) FROM votes WHERE judge != '' AND {scope} GROUP BY 1 ORDER BY 2 DESC, 1"
        )
        return dict(self._query_rows(query, scope))

    def list_tags(self) -> list[str]:
        return [
            tag
            for (tag,) in self._query_rows("SELECT DISTINCT unnest(tags) FROM marks WHERE {scope} ORDER BY 1", Scope())
        ]

    def count_comparable_cells(self, scope: Scope) -> dict[str, int]:
        """How many cells of each notebook have more than one finished call."""
        query = """
            SELECT notebook, count(*) FROM (
                SELECT notebook FROM calls WHERE purpose = 'answer' AND status = 'complete' AND {scope}
                GROUP BY notebook, cell HAVING count(*) > 1
            ) GROUP BY 1 ORDER BY 1
        """
        return dict(self._query_rows(query, scope))

    def list_voted_notebooks(self, scope: Scope, judge: str) -> list[str]:
        return self._query_notebook_ids("votes WHERE judge = $judge AND {scope}", scope, judge=judge)

    def list_notebooks_with_votes(self) -> list[str]:
        """The ids of the notebooks that have a vote by any person or judge."""
        return self._query_notebook_ids("votes WHERE {scope}", Scope())

    def list_checked_notebooks(self, scope: Scope) -> list[str]:
        return self._query_notebook_ids(_CHECKED_CELLS, scope)

    def count_checked_cells(self, scope: Scope) -> int | None:
        """How many answered cells have a check. None if no cell has one, answered or not."""
        if not (cell_ids := [id_ for (id_,) in self._query_rows(f"SELECT cell FROM {_CHECKED_CELLS}", scope)]):
            return None
        query = """
            SELECT count(DISTINCT cell) FROM calls
            WHERE cell IN (SELECT unnest(?)) AND purpose = 'answer' AND status = 'complete'
        """
        return int(self._db.fetch_rows(query, [cell_ids])[0][0])

    def count_voted_cells(self, scope: Scope) -> int:
        """How many cells have a vote by any person."""
        return int(self._query_rows("SELECT count(DISTINCT cell) FROM votes WHERE judge = '' AND {scope}", scope)[0][0])

    def _query_notebook_ids(self, source: str, scope: Scope, **values: str) -> list[str]:
        return [
            id_ for (id_,) in self._query_rows(f"SELECT DISTINCT notebook FROM {source} ORDER BY 1", scope, **values)
        ]

    def _query_rows(self, query: str, scope: Scope, **values: str) -> Sequence[tuple[Any, ...]]:
        """`{scope}` in the query becomes a condition on the columns `notebook` and `cell`."""
        condition = (
            "notebook = $notebook" if scope.notebook else "notebook IN (SELECT id FROM notebooks WHERE NOT deleted)"
        )
        tag_query = "SELECT reply FROM marks WHERE list_contains(tags, $tag)"
        if scope.tag:
            condition += f" AND cell IN (SELECT cell FROM calls WHERE id IN ({tag_query}))"
        with self._db.read() as db:
            if scope.notebook and not db.execute("FROM notebooks WHERE id = ?", [scope.notebook]).fetchall():
                raise InputError(f"There is no notebook {scope.notebook!r}. Check the id.", hint="list_notebooks")
            if scope.tag and not db.execute(f"{tag_query} LIMIT 1", {"tag": scope.tag}).fetchall():
                raise InputError(f"No reply has the tag {scope.tag!r}. Tag one first, or check the spelling.")
            parameters = {name: value for name, value in scope if value}
            return db.execute(query.format(scope=condition), parameters | values).fetchall()
