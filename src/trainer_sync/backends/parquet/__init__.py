"""The Parquet archive. docs/reference/formats.md describes it."""
