"""The tables, and the migrations of older files.

Each value is stored as JSON in `detail`. The other columns duplicate the fields that queries need.
"""

from duckdb import DuckDBPyConnection

_CALL_COLUMNS = """
    id VARCHAR NOT NULL, notebook VARCHAR NOT NULL, cell VARCHAR NOT NULL, follows VARCHAR,
    purpose VARCHAR NOT NULL, created TIMESTAMP NOT NULL, model VARCHAR NOT NULL,
    status VARCHAR NOT NULL, error_kind VARCHAR,
    input_tokens BIGINT, cache_read_tokens BIGINT, cache_write_tokens BIGINT,
    output_tokens BIGINT, reasoning_tokens BIGINT,
    cost_usd DECIMAL(28, 14), cost_source VARCHAR NOT NULL,
    counted_usd DECIMAL(28, 14) NOT NULL, imported BOOLEAN NOT NULL,
    ttft_ms DOUBLE, first_answer_ms DOUBLE, total_ms DOUBLE, tokens_per_second DOUBLE,
    cache_write_long_tokens BIGINT, web_searches BIGINT, cache_saved_usd DOUBLE,
    text VARCHAR USING COMPRESSION zstd, reasoning VARCHAR USING COMPRESSION zstd,
    detail VARCHAR USING COMPRESSION zstd
"""
_CELL_COLUMNS = """
    id VARCHAR NOT NULL, notebook VARCHAR NOT NULL, parent VARCHAR, kind VARCHAR NOT NULL,
    created TIMESTAMP NOT NULL, text VARCHAR USING COMPRESSION zstd, detail VARCHAR USING COMPRESSION zstd
"""
_VOTE_COLUMNS = """
    notebook VARCHAR NOT NULL, cell VARCHAR NOT NULL, voter VARCHAR NOT NULL, judge VARCHAR NOT NULL,
    among VARCHAR[] NOT NULL, models VARCHAR[] NOT NULL, best VARCHAR[] NOT NULL, blind BOOLEAN NOT NULL,
    created TIMESTAMP NOT NULL, detail VARCHAR NOT NULL
"""
_MARK_COLUMNS = "notebook VARCHAR NOT NULL, reply VARCHAR NOT NULL, note VARCHAR NOT NULL, tags VARCHAR[] NOT NULL"

# Calls in flight are rewritten every few seconds, so they have a small table of their own. `calls`
# is only appended to, which keeps a checkpoint from recompressing old text.
_CREATE_TABLES = f"""
CREATE TABLE notebooks (
    id VARCHAR PRIMARY KEY, title VARCHAR NOT NULL, updated TIMESTAMP NOT NULL, deleted BOOLEAN NOT NULL,
    detail VARCHAR NOT NULL
);
CREATE TABLE cells ({_CELL_COLUMNS});
CREATE TABLE calls ({_CALL_COLUMNS});
CREATE TABLE running ({_CALL_COLUMNS}, owner VARCHAR NOT NULL);
CREATE TABLE blobs (digest VARCHAR PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE blob_uses (digest VARCHAR, notebook VARCHAR, PRIMARY KEY (digest, notebook));
CREATE TABLE request_pieces (
    notebook VARCHAR NOT NULL, key VARCHAR NOT NULL, body VARCHAR USING COMPRESSION zstd
);
CREATE TABLE tool_runs (key VARCHAR PRIMARY KEY, notebook VARCHAR NOT NULL, owner VARCHAR NOT NULL, result VARCHAR);
CREATE TABLE votes ({_VOTE_COLUMNS});
CREATE TABLE marks ({_MARK_COLUMNS});
CREATE TABLE experiments (id VARCHAR PRIMARY KEY, notebook VARCHAR NOT NULL, detail VARCHAR NOT NULL);
CREATE TABLE lineups (name VARCHAR PRIMARY KEY, detail VARCHAR NOT NULL);
CREATE TABLE colours (model VARCHAR PRIMARY KEY, position INTEGER NOT NULL);
CREATE VIEW replies AS
    SELECT * EXCLUDE (detail) FROM calls UNION ALL SELECT * EXCLUDE (detail, owner) FROM running;
"""

# A notebook with no reply leaves no ledger row, so an import needs its id to know that it was erased.
_ADD_ERASED_NOTEBOOKS = "CREATE TABLE erased_notebooks (id VARCHAR PRIMARY KEY)"

# Format 2 had no constraint against duplicate rows. The one that loading a notebook used is kept. DuckDB cannot add a
# key to a table in the transaction that deletes its duplicates, so each table is copied.
_ADD_KEY = """
CREATE TABLE keyed ({columns}, PRIMARY KEY ({key}));
INSERT INTO keyed SELECT * FROM {table}
    WHERE rowid IN (SELECT last(rowid ORDER BY {order}) FROM {table} GROUP BY {key}) ORDER BY rowid;
DROP TABLE {table};
ALTER TABLE keyed RENAME TO {table};
"""
# A call gets a row in `call_keys` before it is sent. Its serial is the notebook's reply count as its writer saw it, so
# of two writers that both found no duplicate, only one can commit. Calls that were stored earlier or imported are
# never sent again and need no row, so `calls` is neither copied nor indexed.
_ADD_KEYS = """
CREATE TABLE call_keys (
    id VARCHAR PRIMARY KEY, notebook VARCHAR NOT NULL, serial INTEGER NOT NULL, UNIQUE (notebook, serial)
);
""" + "".join(
    _ADD_KEY.format(table=table, columns=columns, key=key, order=order)
    for table, columns, key, order in (
        ("cells", _CELL_COLUMNS, "notebook, id", "created, rowid"),
        ("running", f"{_CALL_COLUMNS}, owner VARCHAR NOT NULL", "id", "rowid"),
        ("votes", _VOTE_COLUMNS, "notebook, cell, voter, judge", "created, rowid"),
        ("marks", _MARK_COLUMNS, "notebook, reply", "rowid"),
    )
)

# Step N takes a file from version N to N + 1. A released step is never edited.
MIGRATIONS: list[str] = [_CREATE_TABLES, _ADD_ERASED_NOTEBOOKS, _ADD_KEYS]


def read_version(db: DuckDBPyConnection) -> int | None:
    """0 for an empty file, and None for a database that is not Branchbook's."""
    tables = db.execute("SELECT table_name FROM duckdb_tables() WHERE database_name = current_database()")
    names = {name for (name,) in tables.fetchall()}
    if "schema_version" not in names:
        return None if names else 0
    return int(db.execute("SELECT max(version) FROM schema_version").fetchall()[0][0])


def migrate(db: DuckDBPyConnection, version: int) -> None:
    """Apply the migrations after `version` in one transaction, so that a killed process changes nothing."""
    db.begin()
    db.execute("CREATE TABLE IF NOT EXISTS schema_version (version INTEGER NOT NULL)")
    for step in MIGRATIONS[version:]:
        db.execute(step)
    db.execute("INSERT INTO schema_version VALUES (?)", [len(MIGRATIONS)])
    db.commit()
