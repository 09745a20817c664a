"""Each section lists its tables in TABLES."""
