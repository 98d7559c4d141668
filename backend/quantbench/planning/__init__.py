"""What a run starts from, and the jobs that it takes."""
