"""Candidates for NVIDIA's tensor cores."""
