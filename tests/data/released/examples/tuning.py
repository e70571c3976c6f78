"""Tunes a small network for this device, then builds it with the result. It needs no download."""

import argparse
from pathlib import Path

import numpy as np

import cldnn
from cldnn import primitives as p


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("tuning.json"), help="run again to add to it")
    parser.add_argument("--budget", type=float, default=30, metavar="SECONDS")
    arguments = parser.parse_args()

    random = np.random.default_rng(0)
    topology = cldnn.Topology(
        p.InputLayout("x", cldnn.Layout("f32", "byxf", (4, 32, 56, 56))),
        p.Data("filters", random.normal(0, 0.05, (64, 32, 3, 3))),
        p.Convolution("conv", "x", "filters", padding=1),
        p.Activation("relu", "conv", "relu"),
        p.Pooling("pool", "relu", "average"),
    )
    report = cldnn.tune(topology, arguments.output, budget=arguments.budget)
    print(f"{report.trials} trials: {report.before * 1e3:.3f} ms before, {report.after * 1e3:.3f} ms after")

    network = cldnn.compile(topology, tuning=arguments.output)
    print(network.program.explain())
    print(network.run({"x": random.normal(size=(4, 32, 56, 56))})["pool"].shape)


if __name__ == "__main__":
    main()
