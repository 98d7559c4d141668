"""For each task, the file that becomes a bundle's predict.py."""
