"""The graph passes. Each is a function that takes a `Graph` and returns a new one.

To add a pass, write it in a module of its own here, and list it in `simplified` in `../pipeline.py`, which
runs the passes in order. `dead_nodes.py` is the shortest example. `Graph.rewritten` helps a pass that adds
nodes. A pass may ask the selector for estimates, but does not import candidates.

`pbqp.py` and `ranges.py` are a solver and an analysis that passes use.
"""
