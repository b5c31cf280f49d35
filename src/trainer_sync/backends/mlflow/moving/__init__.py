"""Moves what a store holds apart from its runs: experiments, logged models, the registry, traces and datasets.

`forms` gives each kind one form, and `base` has the interfaces. `listing` lists a source through a `Reader`, and a
`Holder` writes to a destination. `database/` and `server/` have one of each, and `folder` has a reader. `experiments`
has the rules for those, `trace_json` converts the traces of a server or a folder, and `records` keeps track of the
records of datasets.
"""
