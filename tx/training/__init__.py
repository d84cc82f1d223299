"""The pure step, the optimizers, and the one loop around them."""
