"""Candidates for the GPUs of any vendor."""
