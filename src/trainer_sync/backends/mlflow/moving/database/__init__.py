"""A database's entities. `reader` reads them and `holder` writes them, traces through `traces`. Both use `tables`."""
