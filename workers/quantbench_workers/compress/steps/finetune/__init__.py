"""The steps that train. Only `step` can be imported without torch."""
