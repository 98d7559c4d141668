"""torch on a CPU, a GPU or a Gaudi. Only `runtime` can be imported without torch."""
