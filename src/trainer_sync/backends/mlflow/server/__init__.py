"""A tracking server, or a service that speaks its REST API.

`http` sends requests and `rest` knows the API. `store` reads runs and `writer` writes them, under a lease from
`leases`. `readback` checks that the points arrived. `extras` reads what is kept apart from runs, and `ledger` counts
all that the server holds.
"""
