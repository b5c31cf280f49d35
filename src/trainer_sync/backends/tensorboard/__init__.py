"""TensorBoard event files.

Reading:

- `detect`, `folders`, `source`: which event files make up a run, and the list of those runs.
- `framing`, `reader`: a file's records, and the scalars, params and texts in them. `lone_scalars` decodes the
  usual events, those with one scalar, in bulk.
- `merging`, `runs`: one history and one `Run` from a folder's files.
- `values`, `asset_reader`, `run_files`: images and the like, and the files beside the event files.

Writing:

- `exporter`: the destination. `encoding` makes its records, and `asset_writer` those of assets.
- `rewriting`: takes points out of a copy.
- `copies`, `own_records`, `layouts`: tell our own files and records from those of others, and decode ours quickly.
"""
