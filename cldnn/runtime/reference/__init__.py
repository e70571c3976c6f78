"""The backend that runs each primitive's NumPy implementation."""
