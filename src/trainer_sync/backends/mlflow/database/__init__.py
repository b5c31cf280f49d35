"""An MLflow database, through plain SQL.

`store` reads runs over a connection from `engines`. `writer` writes them once `schema` has checked the tables, with
`locations` for where files go and `retraction` for deleting points. `extras` reads what is kept apart from runs, and
`ledger` counts all that the database holds.
"""
