"""Persistence: repositories and transactions. This is the only package that uses DuckDB."""
