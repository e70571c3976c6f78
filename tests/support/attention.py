"""Attention in NumPy float64, and what a compiled graph has made of it."""

import numpy as np

import cldnn
from cldnn.compiler import pipeline
from cldnn.kernel_selector.ir.problems import Attention

LOWEST = float(np.finfo(np.float32).min)


def attended(query, key, value, bias=0.0, scale=1.0):
    """Heads of keys and values are repeated to match the query's. A row of minus infinities gives NaN."""
    query, key, value = (x.astype(np.float64) for x in (query, key, value))
    key, value = (np.repeat(x, query.shape[1] // x.shape[1], 1) for x in (key, value))
    with np.errstate(invalid="ignore"):
        scores = query @ key.mT * scale + bias
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True) @ value


def diagonals(queries, tokens):
    """`token - query`, where the last query is at the last token."""
    return np.arange(tokens) - np.arange(tokens - queries, tokens)[:, None]


def planned(topology, device, **options):
    options = cldnn.BuildOptions(**options)
    return pipeline.compile_graph(pipeline.checked_graph(list(topology), options), options, device)


def attention_problems(schedule):
    return [variant.problem for _, variant in schedule.variants if isinstance(variant.problem, Attention)]
