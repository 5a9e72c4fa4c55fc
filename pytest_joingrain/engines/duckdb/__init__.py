"""DuckDB, from version 1.4."""
