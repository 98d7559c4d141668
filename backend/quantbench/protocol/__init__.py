"""What the server, its clients and its helpers say to each other."""
