"""The DuckDB database file: its schema, locks, snapshots and user queries."""
