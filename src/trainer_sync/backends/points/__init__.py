"""The table that `show --points` writes. docs/reference/formats.md describes it.

`writer` and `reader` convert between runs and rows, with `description` for all but the points. `source` offers a
table as a source, and `detect` recognises one.
"""
