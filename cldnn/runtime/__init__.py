"""Runs an `Executable` on a `Backend`. It knows nothing of graphs or of the compiler."""
