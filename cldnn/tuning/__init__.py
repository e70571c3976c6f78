"""The autotuner: measures kernel variants on a device, and stores the winners in a tuning file.

`entry.py` has `cldnn.tune`. `tuner.py` directs a run, and `search.py` the search for one problem. Kernels are
built and timed in child processes: `workers.py` starts them, and each runs a `Measurer`.
"""
