"""Importing conversations from files."""
