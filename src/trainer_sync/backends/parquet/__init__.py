"""The Parquet archive. docs/reference/formats.md describes it.

`archive` has the layout, which `exporter` writes and `source` reads. `entities` keeps what belongs to no run, and
`detect` recognises an archive.
"""
