"""Ranks kernels for a problem on a described device. Nothing here needs the device itself."""
