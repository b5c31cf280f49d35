"""Logs as a source: console output, JSON lines, CSV, model cards and notebooks. docs/reference/logs.md has the rules.

- `detect`, `names` and `source` find the logs, and `formats` picks each one's reader.
- The readers are `console` (a Trainer's output), `printed` (any other loop's), `verl`, `tables` (CSV and JSON lines),
  `results_table` (model cards) and `notebook`. Each returns the `Training`s that `training` defines.
- They share `text` (reading the file), `vocabulary` (the words for counters and splits), `presets` (what is special
  about a framework), `axis` (steps from epochs and batches), `attempts` (resumes) and `params`.
- `runs` makes runs of the trainings, `tail` reads only the end of a growing log, and `files` offers the log as a file.
"""
