"""What neptune-exporter wrote.

- `detect`, `source`: how an export is recognised, and the list of its runs.
- `export`: the export's folders, and the Parquet table of one run.
- `runs`: a `Run` from that table. `assets`: the run's files, images and the like.
"""
