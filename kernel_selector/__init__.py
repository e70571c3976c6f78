"""Chooses a kernel for each problem, and generates its source. It needs only a description of the device.

- `ir/`: problems, the loop nests that graph nodes are lowered to.
- `candidates/`: the kernels that compete for a problem, in folders by device.
- `transforms/`: rewrites of a problem that candidates use, such as packing and split-K.
- `codegen/`: generates a problem's loads, epilogue and stores as OpenCL C.
- `cost/`: the cost model, which estimates the time of a launch.
- `selector.py` ranks the candidates, and `records.py` applies the results of tuning.
"""
