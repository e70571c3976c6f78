"""Candidates for CPUs."""
