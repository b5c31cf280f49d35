"""The Parquet archive. docs/formats.md describes it."""
