"""Compare a variant's outputs with fp32's and with the labels."""
