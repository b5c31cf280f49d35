"""An Aim repository, read without Aim's SDK, which needs an index and writes to what it reads.

- `detect`, `source`: how a repository is recognised, and the list of its runs.
- `tree`: one of a run's two RocksDB databases.
- `runs`, `names`: a `Run` from those two, and the names of its curves.
- `assets`: images and the like. `ledger`: what no push carries.
"""
