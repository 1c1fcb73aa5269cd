"""Resolves natural-language queries to models. This package sends and stores nothing."""
