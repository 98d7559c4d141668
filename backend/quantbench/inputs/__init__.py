"""How a data set fits a model. It is all decided from their summaries, and opens no file."""
