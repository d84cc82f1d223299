"""Search over a step function. It knows no model."""
