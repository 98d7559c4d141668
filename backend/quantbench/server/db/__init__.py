"""The database: its tables, how to connect to it, and the queries that only read."""
