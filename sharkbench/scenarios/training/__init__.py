"""A training step: forward, loss, backward and the optimiser's update."""
