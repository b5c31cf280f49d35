"""Media, tables, system metrics, console output and artifacts, for both stores.

- `base` has the two interfaces that a store implements, one to read from and one to write to.
- `reader` lists a run's assets, and `writer` adds assets to a copy.
- `media`, `tables`, `streams` and `artifacts` each convert some kinds of asset from and to W&B's forms.
"""
