"""Estimates the time of a launch."""
