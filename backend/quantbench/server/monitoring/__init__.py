"""Keep watching: schedules, the review of their runs, alerts, and telling people."""
