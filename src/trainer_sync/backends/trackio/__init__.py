"""Trackio's folder, read and written without its SDK, which upgrades every database that it opens.

- `detect`, `folder`: how the folder is recognised, and where a project and a run keep their files.
- `database`, `inbox`: a run's rows, in SQLite and in the files that wait to be imported.
- `source`, `runs`: list the runs, and make a `Run` of each one's rows and config.
- `values`, `assets`: images, tables and the like. `ledger`: what no push carries.
- `exporter`, `writer`: the destination, and its transactions. `points` reads points in bulk and takes some back,
  and `asset_writer` stores assets.
"""
