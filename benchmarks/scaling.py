"""Times the compiler, without kernel builds, on graphs of 1,000 and of 10,000 nodes."""

import argparse
import gc
import time
from collections.abc import Callable, Iterator

import numpy as np

import cldnn
import harness
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.primitives.core.primitive import Primitive
from cldnn.training import graphs

SIZES = 1_000, 10_000
ROUNDS = 3
INPUT = p.InputLayout("n0", cldnn.Layout("f32", "bfyx", (2, 8, 6, 6)))
FILTERS = np.ones((8, 8, 3, 3), np.float32)


def chain(nodes: int) -> Iterator[Primitive]:
    return (p.Activation(f"n{n + 1}", f"n{n}", "tanh") for n in range(nodes))


def residual_blocks(nodes: int, weights: type = p.Data) -> Iterator[Primitive]:
    for n in range(nodes // 4):
        yield weights(f"w{n}", FILTERS)
        yield p.Convolution(f"c{n}", f"n{n}", f"w{n}", padding=1)
        yield p.Eltwise(f"s{n}", [f"c{n}", f"n{n}"], "sum")
        yield p.Activation(f"n{n + 1}", f"s{n}", "relu")


def fan_out(nodes: int) -> Iterator[Primitive]:
    return (p.Softmax(f"n{n + 1}", "n0") for n in range(nodes))


def long_skips(nodes: int) -> Iterator[Primitive]:
    half = nodes // 2
    yield from (p.Softmax(f"n{n + 1}", f"n{n}") for n in range(half))
    yield from (p.Eltwise(f"n{half + n + 1}", [f"n{half + n}", f"n{half - n}"], "sum") for n in range(half))


def tangle(nodes: int) -> Iterator[Primitive]:
    back = np.random.default_rng(0).integers(1, 8, nodes)
    return (p.Eltwise(f"n{n + 1}", [f"n{n}", f"n{max(n - back[n], 0)}"], "sum") for n in range(nodes))


def moves(nodes: int) -> Iterator[Primitive]:
    return (p.Permute(f"n{n + 1}", f"n{n}", (0, 1, 3, 2)) for n in range(nodes))


def training(nodes: int) -> Iterator[Primitive]:
    return residual_blocks(nodes, p.MutableData)


def seconds_to_compile(form: Callable[[int], Iterator[Primitive]], nodes: int, engine: cldnn.Engine) -> float:
    primitives, options = [INPUT, *form(nodes)], cldnn.BuildOptions()
    gc.collect()
    began = time.process_time()
    if form is training:
        recipe = graphs.Recipe(cldnn.MeanSquaredError(primitives[-1].id), cldnn.SGD(momentum=0.9), None)
        graph = graphs.step_graph(primitives, recipe)
    else:
        graph = pipeline.checked_graph(primitives, options)
    pipeline.compile_graph(graph, options, engine._backend.description)
    return time.process_time() - began


def main() -> None:
    forms = {f.__name__: f for f in (chain, residual_blocks, fan_out, long_skips, tangle, moves, training)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forms", nargs="+", choices=forms, default=forms)
    engine = cldnn.Engine()
    table = harness.new_table("Seconds to compile", ["graph"], [*(f"{n:,} nodes" for n in SIZES), "ratio"])
    for name in parser.parse_args().forms:
        rounds = [[seconds_to_compile(forms[name], nodes, engine) for nodes in SIZES] for _ in range(ROUNDS)]
        few, many = np.median(rounds, axis=0)
        table.add_row(name, f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}")
    harness.console.print(table)


if __name__ == "__main__":
    main()
