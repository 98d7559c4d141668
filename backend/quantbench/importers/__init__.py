"""Other tools' configurations, turned into specs."""
