"""Leaderboards and model recommendations, from votes, verdicts and checks."""
