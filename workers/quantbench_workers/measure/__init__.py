"""Quality and timing of the variants on one target."""
