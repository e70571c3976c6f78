"""What the tests share: small topologies, and comparison with an expected array."""

from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cldnn
from cldnn import primitives as p
from cldnn.compiler import pipeline
from cldnn.primitives.core.dtypes import dtype_of

ROOT = Path(__file__).parents[2]
TOLERANCES = {
    np.dtype(np.float64): 1e-12,
    np.dtype(np.float32): 1e-5,
    np.dtype(np.float16): 2e-3,
    cldnn.DType.bf16.numpy: 8e-3,
}
"""Of a single node: f16 is rounded once, to 11 bits, and bf16 to 8."""


def assert_close(actual, expected, tolerance=None):
    """Within `tolerance * max(abs(expected))`, with NaN and infinity in the same places."""
    expected = np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    tolerance = TOLERANCES.get(actual.dtype, 0) if tolerance is None else tolerance
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=0, atol=tolerance * scale)


def assert_within_one_step(actual, expected):
    """Of stored integers. A value near a tie may round either way, but rounding has no bias."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    steps = np.abs(actual.astype(np.int64) - expected)
    assert steps.max() <= 1
    assert abs(np.mean(actual.astype(np.int64) - expected)) < 0.2


@contextmanager
def refused(*phrases):
    with pytest.raises(cldnn.Error) as caught:
        yield
    assert [phrase for phrase in phrases if phrase not in str(caught.value)] == [], caught.value


def normal(rng, *shape, dtype="f32"):
    return rng.standard_normal(shape).astype(cldnn.DType(dtype).numpy)


def input_like(id, array, format="bfyx"):
    return p.InputLayout(id, cldnn.Layout(dtype_of(array), format, array.shape))


def topology_of(primitives, inputs, input_format="bfyx"):
    return cldnn.Topology(*(input_like(id, array, input_format) for id, array in inputs.items()), *primitives)


def run(device, primitives, inputs, input_format="bfyx", **options):
    """The value of the last primitive."""
    output = primitives[-1].id
    topology = topology_of(primitives, inputs, input_format)
    return cldnn.compile(topology, device, outputs=[output], **options).run(inputs)[output]


def executable_of(program):
    return program._settled[-1].compiled.executable


def schedule_of(program):
    """A program keeps only its executable, so this compiles it again."""
    options, device = program._specialiser.options, program._specialiser.backend.description
    return pipeline.compile_graph(program._stated_graphs()[-1], replace(options, dump_dir=None), device)
