"""Why a variant is not faster, and what else a reader should know. One finding to a file."""
