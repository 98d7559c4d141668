"""What users write and get back: the spec, the result, and the evidence between them."""
