"""Runs PyTorch's own operator samples through `torch.compile`, and compares them with eager mode."""

import argparse
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves

from harness import console, positive_integer

UNCOMPARABLE = "empty", "rand", "bernoulli", "dropout", "normal", "multinomial", "rrelu", "fractional"
UNCOMPARABLE += "uniform", "cauchy", "exponential", "geometric", "resize", "jiterator"
"""Their results are random or undefined."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", help="the operators; by default all")
    add("--device", help="gpu, cpu, reference, or part of a device's name")
    add("--samples", type=positive_integer, default=4, metavar="N", help="the most for each, spread evenly")
    add(
        "--part", type=positive_integer, nargs=2, default=(1, 1), metavar="N", help="such as 1 2: every other"
    )
    add("--dtype", default="float32", help="of the samples")
    add("--gradients", action="store_true", help="compare those too")
    add("--dynamic", action="store_true", help="make all sizes symbolic")
    add("--verbose", action="store_true", help="say why each operator did not pass")
    return parser.parse_args()


def agree(ours: Any, theirs: Any) -> bool:
    if not isinstance(theirs, torch.Tensor):
        return ours == theirs
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    if not theirs.is_floating_point():
        return torch.equal(ours, theirs)
    largest = theirs.nan_to_num(0, 0, 0).abs().max().item() if theirs.numel() else 0
    return torch.allclose(ours, theirs, rtol=0, atol=1e-4 * largest + 1e-7, equal_nan=True)


def results_of(function: Any, sample: Any, has_gradients: bool) -> list[Any]:
    arguments = sample.input, sample.args, sample.kwargs
    results = tree_leaves(function(*arguments))
    inputs, outputs = (
        [x for x in tree_leaves(xs) if getattr(x, "requires_grad", False)] for xs in (arguments, results)
    )
    if not (has_gradients and inputs and outputs):
        return results
    seeds = [torch.arange(x.numel()).cos().reshape(x.shape).to(x.dtype) for x in outputs]
    return [*results, *torch.autograd.grad(outputs, inputs, seeds, materialize_grads=True)]


def outcomes(op: Any, arguments: argparse.Namespace) -> Iterator[tuple[str, str]]:
    """For each sample, a verdict and its details."""
    torch.manual_seed(0)
    has_gradients, most = arguments.gradients and op.supports_autograd, arguments.samples
    samples = list(op.sample_inputs("cpu", getattr(torch, arguments.dtype), requires_grad=has_gradients))
    options = {"device": arguments.device, "fallback": False}

    def function(x: Any, args: Any, kwargs: Any) -> Any:
        return op.op(x, *args, **kwargs)

    for sample in samples[:: -max(1, len(samples) // most)][:most]:
        torch.compiler.reset()
        fast = torch.compile(
            function, backend="cldnn", fullgraph=True, dynamic=arguments.dynamic, options=options
        )
        try:
            found, expected = (results_of(each, sample, has_gradients) for each in (fast, function))
        except Exception as error:
            yield "refused", f"{type(error).__name__}: {str(error)[:200]}"
            return
        yield ("passed", "") if all(map(agree, found, expected)) else ("wrong", sample.summary())


def main() -> None:
    arguments = parse_arguments()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    part, parts = arguments.part
    verdicts = defaultdict(list)
    for op in op_db[part - 1 :: parts]:
        is_chosen = op.name in arguments.names or not arguments.names
        if (
            not is_chosen
            or getattr(torch, arguments.dtype) not in op.dtypes
            or any(word in op.name for word in UNCOMPARABLE)
        ):
            continue
        found = dict(outcomes(op, arguments))
        verdict = next((each for each in ("wrong", "refused", "passed") if each in found), "without samples")
        verdicts[verdict].append(op.full_name)
        if verdict == "wrong" or (arguments.verbose and verdict == "refused"):
            console.print(f"{op.full_name}: {verdict}: {found[verdict]!r}", soft_wrap=True)
    console.print(", ".join(f"{len(names)} {verdict}" for verdict, names in verdicts.items()))
    if "wrong" in verdicts:
        sys.exit("error: some results differ from eager mode's")


if __name__ == "__main__":
    main()
