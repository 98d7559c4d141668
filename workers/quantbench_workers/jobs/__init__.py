"""The entry points: whole pieces of work, each done in a child process."""
