"""Adds a primitive and a kernel from outside the package, which the selector and the tuner then use."""

import argparse
import math
from dataclasses import dataclass, replace

import numpy as np

import cldnn
from cldnn import extension as ext
from cldnn import primitives as p


@dataclass(frozen=True)
class PowerMean(ext.Primitive):
    """The generalised mean of each image, by which retrieval networks pool."""

    input: str
    power: float = 3.0

    def infer(self, input):
        self.require(input.rank == 4, f"the shape {input.shape} is no batch of images; give (b, f, y, x)")
        return replace(input, shape=input.shape[:2])

    def compute(self, input):
        return np.mean(np.abs(input) ** self.power, axis=(2, 3)) ** (1 / self.power)


@ext.implements(PowerMean)
def power_mean(primitive, site):
    """As a reduction it has the built-in kernels, in any format, and takes later nodes as its epilogue."""
    input = site[primitive.input]
    sample, feature, y, x = ext.axes_over(input.shape)
    term = ext.call("pow", ext.call("abs", input[sample, feature, y, x]), primitive.power)
    result = ext.call("pow", ext.Folded() / (y.size * x.size), 1 / primitive.power)
    yield ext.Reduction(
        (sample, feature), site.stores((sample, feature), result), (y, x), (ext.Fold("add", term),)
    )


SOURCE = """
// A work item folds one position, in several CHAINS so that no step waits for the one before it.
KERNEL chained_fold(TENSOR_PARAMETERS) {
    const uint position = get_global_id(0);
    if (position >= POSITIONS) return;
    total chains[CHAINS];
    for (uint chain = 0; chain < CHAINS; chain++) chains[chain] = IDENTITY(0);
    for (uint step = 0; step < STEPS; step += CHAINS)
        for (uint chain = 0; chain < CHAINS && step + chain < STEPS; chain++)
            chains[chain] = COMBINE(0, chains[chain], TERM(0, position, step + chain, chains));
    for (uint chain = 1; chain < CHAINS; chain++) chains[0] = COMBINE(0, chains[0], chains[chain]);
    FINISH(position, 0, chains);
}
"""


class ChainedFold(ext.Candidate):
    """Its parameter is the number of chains."""

    def validate(self, problem, device):
        if len(problem.folds) > 1 or problem.stores_every_step:
            return "it takes a single fold whose result is stored once"
        return None

    def configs(self, problem, device):
        return 2, 4

    def estimate(self, problem, config, device):
        rounds = math.ceil(ext.extent(problem.kept) / device.compute_units / (1 if device.is_cpu else 64))
        return 5e-6 + rounds * ext.extent(problem.folded) * (2 + 4 / config) / device.clock_hz

    def plan(self, problem, config, device):
        size = 1 if device.is_cpu else min(64, device.max_work_group)
        groups = math.ceil(ext.extent(problem.kept) / size)
        return ext.plan_of(problem, SOURCE, groups, size, {"CHAINS": config})


ext.register_kernel(ChainedFold("chained_fold", ext.Reduction))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tune", metavar="FILE", help="also let the kernels compete, and keep the result there"
    )
    arguments = parser.parse_args()

    x = np.random.default_rng(0).normal(size=(2, 24, 7, 7))
    topology = cldnn.Topology(
        p.InputLayout("x", cldnn.Layout("f32", "bfyx", x.shape)),
        PowerMean("pooled", "x"),
        p.Activation("y", "pooled", "tanh"),
    )
    if arguments.tune:
        cldnn.tune(topology, arguments.tune, budget=30)
    print(cldnn.compile(topology, tuning=arguments.tune).program.explain())

    actual = cldnn.compile(topology, kernels={"pooled": "chained_fold"}).run({"x": x})["y"]
    expected = cldnn.compile(topology, "reference").run({"x": x})["y"]
    print(f"chained_fold differs from the NumPy meaning by {np.abs(actual - expected).max():.1e}")


if __name__ == "__main__":
    main()
