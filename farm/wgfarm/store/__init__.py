"""The SQLite store: its schema, and all reading and writing."""
