"""A server's entities.

`reader` reads them, and `fields` says which parts of a reply are understood. `holder` writes them, the registry
through `registry`.
"""
