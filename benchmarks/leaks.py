"""Shows whether memory stays flat over many runs, training steps, builds and input shapes, on Linux."""

import argparse
import gc
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyopencl as cl
from onnx import parser

import cldnn
import harness
from cldnn import primitives as p

IMAGES = np.ones((4, 8, 32, 32), np.float32)
SQUARES = '<ir_version: 10, opset_import: ["" : 21]> model (float[n, 256] x) => (float y) { y = Mul(x, x) }'
Work = Callable[[int], object]


def classifier(weights: type, slope: float = 0.1) -> cldnn.Topology:
    return cldnn.Topology(
        p.InputLayout("x", cldnn.Layout("f32", "bfyx", IMAGES.shape)),
        weights("w", np.full((8, 8, 3, 3), 0.01)),
        p.Convolution("c", "x", "w"),
        p.Activation("a", "c", "leaky_relu", slope),
        p.Pooling("m", "a", "average"),
        p.Reshape("y", "m", (4, 8)),
    )


def runs(engine: cldnn.Engine) -> Work:
    network = cldnn.compile(classifier(p.Data), engine)
    return lambda _: network.run({"x": IMAGES})


def steps(engine: cldnn.Engine) -> Work:
    trainer = cldnn.Trainer(engine, classifier(p.MutableData), cldnn.CrossEntropy("y"), cldnn.Adam())
    return lambda _: float(trainer.step({"x": IMAGES}, [0, 1, 2, 3]))


def builds(engine: cldnn.Engine) -> Work:
    """Each has a kernel of its own."""
    return lambda turn: cldnn.compile(classifier(p.Data, turn / 1000), engine).run({"x": IMAGES})


def shapes(engine: cldnn.Engine) -> Work:
    """In no order of size, so that the kept programs' buffers do not grow with the turn."""
    rows = 1000 + np.random.default_rng(0).permutation(1000)
    network = cldnn.compile(parser.parse_model(SQUARES), engine)
    return lambda turn: network.run({"x": np.ones((rows[turn], 256), np.float32)})


def megabytes() -> tuple[float, float]:
    """Persistent in the process, and in the device buffers that are alive."""
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    buffers = {x.int_ptr: x.size for x in gc.get_referents(*gc.get_objects()) if isinstance(x, cl.Buffer)}
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6, sum(buffers.values()) / 1e6


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--device")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CLDNN_CACHE_DIR"] = os.environ["POCL_CACHE_DIR"] = folder
        engine = cldnn.Engine(arguments.parse_args().device)
        table = harness.new_table("MB of host / device memory", ["work"], ["warm", "halfway", "at the end"])
        for make, count in ((runs, 10_000), (steps, 1_000), (builds, 200), (shapes, 200)):
            work, readings = make(engine), []
            for turn in range(1, 3 * count // 2 + 1):  # The first third warms up.
                work(turn)
                if turn % (count // 2) == 0:
                    readings.append("{:.1f} / {:.2f}".format(*megabytes()))
            table.add_row(f"{count:,} {make.__name__}", *readings)
    harness.console.print(table)


if __name__ == "__main__":
    main()
