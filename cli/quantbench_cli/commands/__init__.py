"""The commands. Each imports its machinery late, so that --help is quick."""
