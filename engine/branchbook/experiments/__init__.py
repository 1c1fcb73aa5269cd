"""Repeats, replays and batches: many calls, quoted first, that can be cancelled and resumed."""
