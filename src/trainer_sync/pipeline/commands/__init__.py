"""The commands: plain functions that take one run through the stages.

Every command begins with `load`, and then gets a `Transfer`: one run and one `Destination`. `transfer` has the steps
that they share, `contents` lists the run's files and assets, and `source_memory` applies what a copy remembers.

The verbs are `push`, `verify`, `remove`, `replace` and `check`. `entities/` pushes and verifies what belongs to no run.

A push turns to `live` for runs that were logged live, to `abandoned` and `renew` after a resume, and to `curves_first`
when files cannot be sent. `stamps`, `new_runs` and `follow` are its short cuts, and `mirror` comes before and after.
"""
