"""The Experiments page: start a batch, a replay or a repeat, follow it, and read its results."""
