"""Post-training quantisation: from a float topology and a few batches to an 8-bit one."""
