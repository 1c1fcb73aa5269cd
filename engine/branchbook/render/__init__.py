"""Replies as safe HTML, for the live page and the shared file alike."""
