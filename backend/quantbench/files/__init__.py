"""Open users' files. The workers' child processes and the client do that, and never the server."""
