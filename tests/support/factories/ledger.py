"""A large, realistic store, built with SQL. Run: python -m tests.support.factories.ledger HOME [REPLIES]

Each notebook is a conversation of eight prompts to four models. The same arguments give the same rows.
"""

import random
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from branchbook.store.store import Store

# Model, how it is paid for, and USD per million input and output tokens.
MODELS = [
    ("ant/oak", "computed", 2, 10),
    ("oai/elm", "computed", 1.25, 8),
    ("goo/yew", "computed", 0.3, 2.5),
    ("oll/ash", "free", 0, 0),
    ("chat/oak", "reported", 0.5, 1.5),
    ("team/claude-opus-5-6", "plan", 0, 0),
    ("chat/meta-llama/llama-4-maverick-17b-128e-instruct-fp8", "unknown", 0, 0),
    ("ant/elm", "computed", 4, 20),
    ("oai/ash", "computed", 0.1, 0.4),
]
WORDS = """the a of to and in that is for with before after when each every should can will not only then also first
    table index backup rows lock schema query migrate verify deploy release cache latency budget invoice customer
    contract summary draft review test failure retry timeout window token model price report chart column branch
    notebook server client network storage policy risk owner deadline estimate forecast revenue margin hiring travel
    recipe garden lighthouse harbour winter morning river café naïve résumé quickly safely clearly small large"""

_MACROS = """
CREATE TEMP MACRO chance(n, salt) AS (hash(n * 64 + salt) >> 11) / 9007199254740992;
CREATE TEMP MACRO name(kind, n) AS kind || printf('%015x', n);
CREATE TEMP MACRO stamp(moment) AS strftime(moment, '%Y-%m-%dT%H:%M:%S.%fZ');
CREATE TEMP MACRO prose(n, sentences) AS array_to_string(list_transform(
    range(sentences), lambda k: getvariable('sentences')[1 + (hash(n * 64 + k) % 4096)::INT]), ' ');
CREATE TEMP MACRO moment(n) AS getvariable('began') + to_microseconds((n * getvariable('step'))::BIGINT);
CREATE TEMP MACRO is_imported(book) AS book % 25 = 24;
CREATE TEMP MACRO maker(book, lane) AS getvariable('models')[1 + (book + lane * 2) % len(getvariable('models'))];
CREATE TEMP MACRO lanes(book) AS list_transform(
    range(4), lambda lane: {id: 'lane' || lane, model: maker(book, lane).model});
"""
_NOTEBOOKS = """
INSERT INTO notebooks
SELECT id, title, updated, false, to_json({id: id, title: title, lineup: lanes(book), tip: name('c', last // 4),
                                           created: stamp(moment(book * 32)), updated: stamp(updated)})
FROM (SELECT book, name('b', book) AS id, left(prose(book, 1), 40) AS title,
             least(book * 32 + 31, $count - 1) AS last, moment(last) AS updated
      FROM range(($count + 31) // 32) AS _(book))
"""
_CELLS = """
INSERT INTO cells
SELECT id, notebook, parent, 'prompt', created, text,
       to_json({id: id, notebook: notebook, parent: parent, parts: [{type: 'text', text: length(text)}],
                lanes: lanes(n // 8), imported: is_imported(n // 8), created: stamp(created)})
FROM (SELECT n, name('c', n) AS id, name('b', n // 8) AS notebook, if(n % 8 > 0, name('c', n - 1), NULL) AS parent,
             moment(n * 4) AS created, prose(n + 1000000007, 1 + n % 3) AS text
      FROM range(($count + 3) // 4) AS _(n))
"""
# Only a last turn fails or stops, since such a reply is never history.
_CALLS = """
INSERT INTO calls BY NAME
WITH drawn AS (
    SELECT n, n // 32 AS book, n // 4 % 8 AS turn, maker(book, n % 4) AS made, made['model'] AS model,
           name('d', n) AS id, name('b', book) AS notebook, name('c', n // 4) AS cell,
           if(turn > 0, name('d', n - 4), NULL) AS follows, moment(n) AS created, is_imported(book) AS imported,
           if(turn = 7 AND NOT imported, chance(n, 1), 1) AS luck,
           CASE WHEN luck < 0.2 THEN 'failed' WHEN luck < 0.3 THEN 'stopped' ELSE 'complete' END AS status,
           CASE WHEN luck < 0.08 THEN 'rate_limit' WHEN luck < 0.12 THEN 'overloaded'
                WHEN luck < 0.2 THEN 'cut_short' END AS error_kind,
           CASE WHEN luck BETWEEN 0.3 AND 0.4 THEN 'judge' WHEN luck BETWEEN 0.4 AND 0.45 THEN 'summary'
                ELSE 'answer' END AS purpose,
           CASE WHEN luck < 0.12 THEN 'unbilled' WHEN imported THEN if(book % 2 = 0, 'unknown', 'reported')
                WHEN status != 'complete' AND made['source'] = 'computed' THEN 'estimated'
                ELSE made['source'] END AS cost_source,
           luck >= 0.12 AND NOT (imported AND book % 2 = 0) AS has_usage,
           if(luck < 0.12, '', prose(n, 4 + (chance(n, 2) * 18)::INT)) AS text
    FROM range($first, $last) AS _(n)
), used AS (
    SELECT *, if(has_usage, (200 + 3000 * chance(book, 3) ** 3 + turn * 330 + chance(n, 4) * 90)::BIGINT, NULL)
               AS input_tokens,
           if(turn > 0 AND model NOT LIKE 'oll/%', input_tokens * 3 // 5, input_tokens * 0) AS cache_read_tokens,
           if(model LIKE 'ant/%', input_tokens // 4, input_tokens * 0) AS cache_write_tokens,
           if(model LIKE 'oai/%', (chance(n, 5) * 600)::BIGINT, 0) + input_tokens * 0 AS reasoning_tokens,
           length(text) // 4 + reasoning_tokens AS output_tokens,
           cost_source IN ('computed', 'estimated') AS has_rates,
           CASE WHEN cost_source IN ('free', 'plan') THEN 0 WHEN cost_source != 'unknown' THEN
               ((input_tokens - cache_read_tokens * 0.9 + cache_write_tokens * 0.25) * made['input']
                + output_tokens * made['output']) * 0.000001 END::DECIMAL(28, 14) AS cost_usd,
           CASE WHEN has_rates THEN (cache_read_tokens * 0.9 - cache_write_tokens * 0.25) * made['input'] / 1e6
                WHEN cost_source IN ('free', 'plan') OR coalesce(cache_read_tokens + cache_write_tokens, 0) = 0
                THEN 0 END AS cache_saved_usd,
           if(has_usage AND NOT imported, round(150 + hash(model) % 700 - 400 * ln(1 - chance(n, 6)), 1), NULL)
               AS ttft_ms,
           ttft_ms + reasoning_tokens * 8 AS first_answer_ms,
           if(cost_source = 'unbilled', 90,
              round(first_answer_ms + length(text) * (1 + hash(model) % 4 + chance(n, 7)), 1)) AS total_ms,
           (output_tokens - reasoning_tokens - 1) * 1000 / (total_ms - first_answer_ms) AS tokens_per_second
    FROM drawn
)
SELECT * EXCLUDE (n, book, turn, made, luck, has_usage, has_rates), '' AS reasoning,
       if(imported, 0, coalesce(cost_usd, 0)) AS counted_usd,
       to_json({
           id: id, notebook: notebook, cell: cell, lane: 'lane' || n % 4, follows: follows, purpose: purpose,
           created: stamp(created), serial: n % 32, model: model, status: status, imported: imported,
           parts: if(text = '', [], [{type: 'text', text: length(text)}]),
           error: if(error_kind IS NULL, NULL, {kind: error_kind, message: 'The provider gave up.'}),
           usage: if(has_usage, struct_pack(input_tokens, cache_read_tokens, cache_write_tokens, output_tokens,
                                            reasoning_tokens), NULL),
           cost: {usd: cost_usd::VARCHAR, source: cost_source, rates: if(has_rates, {
               input: made['input']::VARCHAR, output: made['output']::VARCHAR,
               cache_read: (made['input'] * 0.1)::VARCHAR, cache_write: (made['input'] * 1.25)::VARCHAR,
               source: 'your settings'}, NULL)},
           timing: struct_pack(ttft_ms, first_answer_ms, last_token_ms := total_ms, total_ms)
       })::VARCHAR AS detail
FROM used ORDER BY n
"""
_BATCH_SIZE = 8192 * 8


def build_ledger(home, replies, *, days=365, end_time=None):
    """Fill an empty home with `replies` calls, spread evenly over the `days` before `end_time` (now, unless given)."""
    rng, words, span = random.Random(1), WORDS.split(), timedelta(days=days)
    sentences = [" ".join(rng.choices(words, k=rng.randint(6, 18))).capitalize() + "." for _ in range(4096)]
    start_time = ((end_time or datetime.now(UTC)) - span).astimezone(UTC).replace(tzinfo=None)
    models = ", ".join(
        f"{{model: '{model}', source: '{source}', input: {fresh}::DECIMAL(6, 2), output: {output}::DECIMAL(6, 2)}}"
        for model, source, fresh, output in MODELS
    )
    store = Store(Path(home))
    store.preferences.assign_colours(model for model, *_ in MODELS)
    with store._db.read() as db:
        db.execute(f"SET VARIABLE models = [{models}]")
        step = span / timedelta(microseconds=replies)
        for name, value in {"sentences": sentences, "began": start_time, "step": step}.items():
            db.execute(f"SET VARIABLE {name} = ?", [value])
        db.execute(_MACROS)
        db.execute(_NOTEBOOKS, {"count": replies})
        db.execute(_CELLS, {"count": replies})
        for first in range(0, replies, _BATCH_SIZE):
            db.execute(_CALLS, {"first": first, "last": min(replies, first + _BATCH_SIZE)})
    store.close()


if __name__ == "__main__":
    build_ledger(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 1_000_000)
