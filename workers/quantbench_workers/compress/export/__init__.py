"""Write a Draft's plans into its graph, and that into a file."""
