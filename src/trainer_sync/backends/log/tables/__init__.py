"""Logs that are tables: CSV and JSON lines.

`csv_file` and `jsonlines` read the cells into a `sheet`. `shape` then makes trainings of the sheet: `columns` finds the
counters and dates, `labels` finds each row's run, split and metric, and `curves` builds the histories.
"""
