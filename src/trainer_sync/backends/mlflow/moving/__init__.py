"""Moves what a store holds apart from its runs: logged models, the registry, traces and evaluation datasets.

`forms` gives each kind one form, and `base` has the interfaces. `listing` lists a source through a `*_reader`, and a
`*_holder` writes to a destination. The other `database_*` and `server_*` modules serve those, `wire` converts a
server's traces, and `records` handles the records of datasets.
"""
