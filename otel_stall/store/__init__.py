"""The Parquet store: its schema, its files, and the ways in."""
