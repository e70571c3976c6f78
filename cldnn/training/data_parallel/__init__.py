"""A training step that is shared between MPI ranks."""
