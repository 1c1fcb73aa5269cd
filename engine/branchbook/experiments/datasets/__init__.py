"""Prompt sets: a file or list is parsed into a table, whose rows are converted to prompts."""
