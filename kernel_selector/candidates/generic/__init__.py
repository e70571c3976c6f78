"""Candidates for any device."""
