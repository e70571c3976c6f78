"""A small network, in a process of its own."""

import os
import subprocess
import sys

SCRIPT = """
import cldnn
from cldnn import primitives as p

x = p.InputLayout("x", cldnn.Layout("f32", "bfyx", (2,)))
topology = cldnn.Topology(x, p.Activation("y", "x", "relu"))
network = cldnn.compile(topology)
assert network.run({"x": [-1, 2]})["y"].tolist() == [0, 2]
"""


def run_in_new_process(script, **environment):
    """Gives what it printed, and what it warned of."""
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr
