"""Converts a path through the notebook tree to the messages that one model receives. All functions are pure."""
