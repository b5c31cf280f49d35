"""A run's images, tables and the rest, each in its native form: the one that MLflow's pages draw.

`native_forms` is the entry, and `base` has what the forms share. The forms are `images` with `captions`, `tables` with
`cells` and `table_tag`, `folders`, `system` and `linked`. Most have three functions: `listed` gives the assets that a
run has, `fit` gives an asset the name and content that it would have there (or None), and `add` stores those.
"""
