"""Derived gradients, losses, optimisers, checkpoints, and the trainer that joins them."""
