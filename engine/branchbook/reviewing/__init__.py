"""Measuring the quality of replies: human votes, a judge model's verdicts, and checks."""
