"""The table that ranks the variants, as plain text for the page and the terminal alike."""
