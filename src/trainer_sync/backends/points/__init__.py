"""The table that `show --points` writes. docs/reference/formats.md describes it."""
