"""Post-training quantisation: turns a float topology and a few calibration batches into an 8-bit topology.

`calibration.py` is the entry point. It gathers `statistics`, equalises channels with `balancing`, and inserts
the conversions with `rewriting`.
"""
