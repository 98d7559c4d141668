"""How samples are stored."""
