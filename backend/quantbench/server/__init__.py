"""The service: its database, its queue, its schedules and its API."""
