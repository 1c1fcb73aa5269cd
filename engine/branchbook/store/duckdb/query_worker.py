"""Runs one user query in a locked-down worker process.

The response has either `error`, or `byte_count` and an Arrow stream as its payload.
"""

import io
import os
import re
import sys
from typing import Any

import duckdb
import pyarrow as pa

from branchbook.core.system.workers import ParentChannel

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
    "memory_limit": "1GB",
    "temp_directory": "",
}
# DuckDB's `memory_limit` excludes memory that a function allocates, such as one very large string.
_MAX_MEMORY_BYTES = 3 * 2**30
_BATCH_ROW_COUNT = 2048
# MULTI is what a PIVOT parses to.
_ALLOWED_STATEMENT_TYPES = (duckdb.StatementType.SELECT, duckdb.StatementType.EXPLAIN, duckdb.StatementType.MULTI)
# A field's name is quoted or followed by its type, and an ENUM's values are quoted.
_OPAQUE_TYPE = re.compile(r"""(?P<quoted>"[^"]*"|'[^']*')|\b(?:BIT|BIGNUM)\b(?! )""")


class QueryRejectedError(Exception):
    pass


def main() -> None:
    parent = ParentChannel()
    request = parent.messages.get()
    if sys.platform == "linux":
        import resource

        memory_limit = _MAX_MEMORY_BYTES + (os.cpu_count() or 1) * 2**26  # Each core's thread has a stack and an arena.
        resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, memory_limit))
    try:
        with _open_restricted_connection(request["path"], request["views"]) as db:
            payload = _execute_query(db, request["query"], request["max_rows"], request["max_bytes"])
            parent.send({"byte_count": len(payload)}, payload)
    except (QueryRejectedError, duckdb.Error, pa.ArrowException, MemoryError, OSError) as error:
        parent.send({"error": _format_error(error)})


def _open_restricted_connection(path: str, views: list[str]) -> duckdb.DuckDBPyConnection:
    db = duckdb.connect(config=_SETTINGS)
    escaped_path = path.replace("'", "''")
    db.execute(f"ATTACH '{escaped_path}' AS book (TYPE duckdb, READ_ONLY)")
    for view in views:
        db.execute(view)
    db.execute("SET enable_progress_bar = false; SET enable_external_access = false")
    # `enable_external_access` leaves attached files readable as bytes. Disabling the file system prevents that too.
    db.execute("SET disabled_filesystems = 'LocalFileSystem'; SET lock_configuration = true")
    return db


def _execute_query(db: duckdb.DuckDBPyConnection, query: str, max_rows: int, max_bytes: int) -> bytes:
    statements = db.extract_statements(query)
    if not statements:
        raise QueryRejectedError("There is no query. Try: SELECT * FROM replies LIMIT 10")
    if any(statement.type not in _ALLOWED_STATEMENT_TYPES for statement in statements):
        raise QueryRejectedError(
            "Only a query can be run here, such as SELECT or DESCRIBE. Data and settings cannot be changed."
        )
    if len(statements) > 1:
        raise QueryRejectedError("Run one query at a time.")
    reader: pa.RecordBatchReader = _cast_opaque_columns(db.sql(query)).to_arrow_reader(_BATCH_ROW_COUNT)
    row_count = byte_count = 0
    with pa.ipc.new_stream(output := io.BytesIO(), reader.schema) as stream:
        for batch in reader:
            row_count, byte_count = row_count + batch.num_rows, byte_count + batch.nbytes
            if row_count > max_rows or byte_count > max_bytes:
                limit = f"{max_rows:,} rows" if row_count > max_rows else f"{max_bytes // 2**20} MB"
                raise QueryRejectedError(
                    f"The result is over {limit}. Add a LIMIT, group it, or ask for fewer columns."
                )
            stream.write_batch(batch)
    return output.getvalue()


def _cast_opaque_columns(result: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """Cast BIT and BIGNUM to VARCHAR, in nested types too. Arrow would carry DuckDB's internal bytes."""
    types = [str(column_type) for column_type in result.types]
    cast_types = [_OPAQUE_TYPE.sub(lambda match: match["quoted"] or "VARCHAR", name) for name in types]
    if cast_types == types:
        return result
    aliases = (name.replace('"', '""') for name in result.columns)
    columns = enumerate(zip(cast_types, aliases, strict=True), 1)
    return result.project(", ".join(f'#{index}::{name} AS "{alias}"' for index, (name, alias) in columns))


def _format_error(error: Exception) -> str:
    message = str(error).strip()
    if isinstance(error, MemoryError) or "Out of Memory" in message:
        return "The query needs more than its 1 GB of memory. Filter it, or leave the long texts out of it."
    if isinstance(error, duckdb.PermissionException):
        return "A query cannot use files, the network or extensions. It can read the views that SHOW TABLES lists."
    return message


if __name__ == "__main__":
    main()
