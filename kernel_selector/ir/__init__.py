"""The kernel IR. A problem is a loop nest over tensors with affine indices; kernels see nothing else.

`indexing.py` has axes and indices, `elements.py` tensors and their accesses, and `problems.py` the loop
nests. Tuning files are keyed by the `repr` of these classes: read `records.py` before changing them.
"""
