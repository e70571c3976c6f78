"""Shows whether memory stays flat over many runs, training steps, builds and input shapes, on Linux."""

import argparse
import gc
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import pyopencl as cl
from onnx import parser

import cldnn
import harness
from cldnn import primitives as p

IMAGES = np.ones((4, 8, 32, 32), np.float32)
SCORES = """<ir_version: 10, opset_import: ["" : 21]> model (float[batch, length, 16] x) => (float y) {
    turned = Transpose<perm = [0, 2, 1]>(x)
    scores = MatMul(x, turned)
    weights = Softmax(scores)
    y = MatMul(weights, x)
}"""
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
    """None comes twice, and the largest comes early."""
    sizes = [(2, 3), (100, 150), *np.random.default_rng(0).permutation([*np.ndindex(100, 150)]) + 1]
    onnx.save(parser.parse_model(SCORES), path := Path(os.environ["CLDNN_CACHE_DIR"], "model.onnx"))
    network = cldnn.compile(path, engine)
    return lambda turn: network.run({"x": np.ones((*sizes[turn - 1], 16), np.float32)})


def reading(folder: str) -> list[str]:
    """The process's resident memory, its live device buffers, the caches on disk, and its mappings."""
    gc.collect()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    buffers = {x.int_ptr: x.size for x in gc.get_referents(*gc.get_objects()) if isinstance(x, cl.Buffer)}
    on_disk = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
    mappings = len(Path("/proc/self/maps").read_text().splitlines())
    return [
        f"{resident / 1e6:.0f}",
        f"{sum(buffers.values()) / 1e6:.2f}",
        f"{on_disk / 1e6:.2f}",
        str(mappings),
    ]


WORKS = {"runs": (runs, 10_000), "steps": (steps, 1_000), "builds": (builds, 200), "shapes": (shapes, 10_000)}


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--device")
    options.add_argument("--work", choices=WORKS, nargs="+", default=list(WORKS))
    arguments = options.parse_args()
    table = harness.new_table("Memory", ["after"], ["host MB", "device MB", "disk MB", "mappings"])
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CLDNN_CACHE_DIR"] = os.environ["POCL_CACHE_DIR"] = folder
        engine = cldnn.Engine(arguments.device)
        for name in arguments.work:
            make, count = WORKS[name]
            work = make(engine)
            for turn in range(1, 3 * count // 2 + 1):  # The first third warms up.
                work(turn)
                if turn % (count // 2) == 0:
                    table.add_row(f"{turn - count // 2:,} {name}", *reading(folder))
    harness.console.print(table)


if __name__ == "__main__":
    main()
