"""The history of the database schema. Private."""
