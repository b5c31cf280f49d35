"""The Parquet archive. docs/reference/formats.md describes it.

`archive` has the layout of the runs, which `exporter` writes and `source` reads. `parts` is one file of points, and
`hashes` tells what has changed since it was written. `entities` keeps what belongs to no run, and `detect` recognises
an archive.
"""
