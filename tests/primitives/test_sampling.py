"""Drawing tokens, against a sort in NumPy."""

from functools import cache

import numpy as np
import pytest
from scipy import stats

import cldnn
from cldnn import primitives as p
from support import input_like, normal, refused, run, topology_of
from support.attention import planned
from support.devices import DESCRIBED, GROUPS_OF_ONE
from support.named_sizes import SymbolicNetwork

SAMPLE = p.Sample("y", "x", "seed", "step", "temperature", "top_k", "top_p")
ROWS, VOCABULARY = 24, 5003


def given(logits, seed=1, step=0, temperature=1, top_k=0, top_p=1):
    integers = {"seed": seed, "step": step, "top_k": top_k}
    reals = {"temperature": temperature, "top_p": top_p}
    return (
        {"x": np.ascontiguousarray(logits, np.float32)}
        | {id: np.int32([x]) for id, x in integers.items()}
        | {id: np.float32([x]) for id, x in reals.items()}
    )


@cache
def network_for(engine, shape):
    return cldnn.compile(topology_of([SAMPLE], given(np.zeros(shape))), engine)


def draw(engine, logits, **settings):
    return network_for(engine, logits.shape).run(given(logits, **settings))["y"].copy()


def probabilities(logits, temperature=1, top_k=0, top_p=1):
    """As transformers' warpers give them, but that ties at top-p's threshold all stay."""
    scores = logits.astype(np.float64) / temperature
    if top_k:
        scores[scores < np.sort(scores)[-min(top_k, len(scores))]] = -np.inf
    chances = np.exp(scores - scores.max())
    ascending = np.sort(chances / chances.sum())
    chances /= chances.sum()
    chances[chances < ascending[:-1][ascending.cumsum()[:-1] > 1 - top_p].min(initial=ascending[-1])] = 0
    return chances / chances.sum()


@cache
def noise(seed, step, rows):
    """A draw from equal logits shows the random number, to 16 bits."""
    return (draw(REFERENCE, np.zeros((rows, 2**16)), seed=seed, step=step) + 0.5) / 2**16


REFERENCE = cldnn.Engine("reference")
LIMITS = [
    {},
    {"top_k": 1},
    {"top_k": 40, "temperature": 3},
    {"top_k": 3000, "temperature": 9},
    {"top_k": 10**9},
    {"top_p": 0},
    {"top_p": 0.6, "temperature": 0.7},
    {"top_p": 0.9, "temperature": 5},
    {"top_k": 50, "top_p": 0.8, "temperature": 2},
]


def awkward_rows(rng, rows, vocabulary):
    logits = normal(rng, rows, vocabulary) * 3
    logits[0::8] = logits[0::8].round()  # Ties, and zeros of both signs.
    logits[1::8, rng.random(vocabulary) < 0.995] = -np.inf
    logits[2::8, rng.random(vocabulary) < 0.9] = np.finfo(np.float32).min
    logits[3::8] = logits[3::8] * 1e-3 - 500
    logits[4::8] = logits[4::8] > 0
    logits[5::8, -1] = 12
    logits[1:3, 0] = 0
    return logits


def check_draws(logits, drawn, uniform, limits):
    """Each random number lies in its token's part of the cumulative sum."""
    for row, index, number in zip(logits, drawn, uniform, strict=True):
        chances = probabilities(row, **limits)
        assert chances[index] > 0
        assert chances[:index].sum() - 3e-5 <= number <= chances[: index + 1].sum() + 3e-5


@pytest.mark.parametrize("limits", LIMITS, ids=str)
def test_a_draw_inverts_the_cumulative_sum(each_engine, rng, limits):
    logits = awkward_rows(rng, ROWS, VOCABULARY)
    drawn = draw(each_engine, logits, seed=-3, step=7, **limits)
    assert drawn.dtype == np.int32
    check_draws(logits, drawn, noise(-3, 7, ROWS), limits)


@pytest.mark.parametrize("vocabulary", [1, 2, 7, 37, 64, 1000, 49_152, 151_937])
def test_other_vocabularies(engine, only_thorough, rng, vocabulary):
    logits = awkward_rows(rng, 8, vocabulary)
    assert np.array_equal(draw(engine, logits, temperature=0), logits.argmax(1))
    for limits in LIMITS:
        check_draws(logits, draw(engine, logits, **limits), noise(1, 0, 8), limits)


@pytest.mark.parametrize("varying", ["seed", "step"])
def test_the_distribution(engine, rng, varying):
    """Of single draws, and of neighbours along the seeds or steps, which have to be independent."""
    row, limits = normal(rng, VOCABULARY) * 2, {"temperature": 1.5, "top_k": 8, "top_p": 0.7}
    chances, logits = probabilities(row, **limits), np.tile(row, (ROWS, 1))
    drawn = np.array([draw(engine, logits, **limits, **{varying: x}) for x in range(60)])
    kept = np.flatnonzero(chances)
    assert np.array_equal(np.unique(drawn), kept)
    ranks, chances = np.searchsorted(kept, drawn), chances[kept]
    for cells, expected in (
        (ranks, chances),
        (ranks[::2] * len(kept) + ranks[1::2], np.outer(chances, chances)),
    ):
        counts = np.bincount(cells.ravel(), minlength=expected.size)
        assert stats.chisquare(counts, expected.ravel() * cells.size).pvalue > 0.01


@pytest.mark.parametrize("temperature", [0, -1, np.nan, 1e-30, 1e-42])
def test_greedy(each_engine, rng, temperature):
    """A tiny temperature leaves the largest too, though any of several that are equal."""
    logits = awkward_rows(rng, ROWS, VOCABULARY)
    drawn = draw(each_engine, logits, temperature=temperature, top_k=5, top_p=0.5)
    assert np.array_equal(logits[range(ROWS), drawn], logits.max(1))
    assert temperature > 0 or np.array_equal(drawn, logits.argmax(1))


@pytest.mark.parametrize(
    "limits",
    [{}, {"temperature": 0}, {"top_k": 9, "top_p": 0.5}, {"temperature": np.inf, "top_p": np.nan}],
    ids=str,
)
def test_logits_that_are_not_finite(each_engine, rng, limits):
    logits = normal(rng, ROWS, VOCABULARY)
    logits[0], logits[1], logits[2, [4000, 77]] = np.nan, -np.inf, np.inf
    logits[3:, ::2], logits[3:, 1::4], logits[3, [3, 7]] = np.nan, -np.inf, [3e38, -3e38]
    drawn = draw(each_engine, logits, **limits)
    assert drawn[:3].tolist() == [0, 0, 77]
    assert (drawn[3:] % 4 == 3).all()


def test_named_sizes_and_defaults(engine, only_thorough, rng):
    logits = p.InputLayout("x", cldnn.Layout("f16", "bfyx", ("rows", "words")))
    topology = cldnn.Topology(logits, input_like("seed", np.int32(1)), p.Sample("y", "x", "seed"))
    network = SymbolicNetwork(topology, engine, {"rows": 8, "words": 300})
    for words in (300, 333):
        x = normal(rng, 8, words, dtype="f16")
        check_draws(x, network.run({"x": x, "seed": np.array(1, np.int32)})["y"], noise(1, 0, 8), {})


@pytest.mark.parametrize(
    ("device", "size"), [*zip([*DESCRIBED.values(), GROUPS_OF_ONE], [1, 1024, 1024, 64, 1], strict=True)]
)
def test_it_is_one_launch_of_a_large_group(device, size):
    [step] = planned(topology_of([SAMPLE], given(np.zeros((1, 49_152)))), device).steps
    assert (step.launch.groups, step.launch.group_size) == (1, size)


@pytest.mark.parametrize(
    ("changed", "phrases"),
    [
        ({"x": np.zeros(9, np.float32)}, ["(rows, vocabulary)"]),
        ({"x": np.zeros((1, 9), np.int32)}, ["give floats"]),
        ({"seed": np.zeros(1, np.int64)}, ["seed 'seed' is i64", "one value of i32"]),
        ({"top_p": np.zeros(2, np.float32)}, ["top_p", "one value of f32"]),
    ],
)
def test_bad_inputs(changed, phrases):
    with refused(*phrases):
        run("reference", [SAMPLE], given(np.zeros((1, 9))) | changed)
