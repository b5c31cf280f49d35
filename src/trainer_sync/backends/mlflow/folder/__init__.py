"""An `mlruns/` folder.

`store` reads runs, with `files` and `metric_files` for the formats, and `writer` writes them. `extras` reads what is
kept apart from runs, and `ledger` counts all that the folder holds.
"""
