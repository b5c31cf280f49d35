"""Answers from runs that were read: a leaderboard, curves and points, as data and as files.

`comparison` reads the runs, and keeps a `summary` and some `curves` of each in one of the `rows`. `board` ranks these,
with `metrics`, `columns`, `over` and `checkpoints`. `files` writes the result through `tables`, `latex`, `figure` or
`page/`, with `traces` and `colours` for drawing. `frame` and `board_frame` make pandas DataFrames.
"""
