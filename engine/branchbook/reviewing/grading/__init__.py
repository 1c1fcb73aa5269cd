"""Extracting a reply's final answer, and comparing it with the expected one."""
