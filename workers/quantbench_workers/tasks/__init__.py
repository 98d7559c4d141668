"""The thin layer between the work and the service: all that knows Celery or the database."""
