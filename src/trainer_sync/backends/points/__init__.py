"""The table that `show --points` writes. docs/formats.md describes it."""
