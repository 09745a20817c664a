"""The money side: one suite, run on SQLite and on a real PostgreSQL."""
