"""Questions about a store, answered by the SQL in `queries/`."""
