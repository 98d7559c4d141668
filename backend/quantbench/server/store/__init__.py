"""What the database knows of the stored files: whose they are, and which are in use."""
