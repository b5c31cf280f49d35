"""Answers from runs that were read: a leaderboard, curves and points, as data and as files."""
