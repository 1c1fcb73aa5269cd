"""The Review page: votes, judge, checks, leaderboard and decision."""
