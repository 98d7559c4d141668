"""From what the model gives to a prediction."""
