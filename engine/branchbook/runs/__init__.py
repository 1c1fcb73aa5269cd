"""Sending prompts to lanes, and recording every call in the ledger."""
