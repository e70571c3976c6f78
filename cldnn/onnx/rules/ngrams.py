"""Counting the n-grams of token ids."""

from itertools import pairwise
from typing import Literal

import numpy as np

from cldnn.onnx.context import Context
from cldnn.onnx.rule import rule
from cldnn.onnx.value import Value
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.expr.expression import Coordinate, all_of, call, coordinates, number


@rule("TfIdfVectorizer")
def tf_idf(
    g: Context,
    x: Value,
    *,
    mode: Literal["TF", "IDF", "TFIDF"],
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int],
    weights: list[float] | None = None,
) -> Value:
    rows, width = g.reshape(x, (1, *x.shape)[-2:]), max(ngram_indexes) + 1
    (batch, length), (row, gram, skip, start) = rows.shape, coordinates(4)
    total, first = number(0.0), 0
    for n, (begin, end) in enumerate(pairwise([*ngram_counts, len(pool_int64s)]), 1):
        grams = np.array(pool_int64s[begin:end], np.int64).reshape(-1, n)
        columns, first = ngram_indexes[first : first + len(grams)], first + len(grams)
        if not (min_gram_length <= n <= max_gram_length and columns and x.size):
            continue
        pool, places = g.constant(grams), [start + (skip + 1) * k for k in range(n)]
        tests = [call("eq", rows.at((row, place)), pool.at((gram, k))) for k, place in enumerate(places)]
        space = batch, len(grams), 1 + max_skip_count * (n > 1), length
        counts = g.fold("add", all_of([*tests, call("lt", places[-1], length)]), space, [2, 3])
        grams_of = np.full(width, -1)
        grams_of[columns] = range(len(grams))
        total += counts.at((row, g.constant(grams_of).at([Coordinate(1)])))
    value = call("min", total, 1) if mode == "IDF" else total
    if weights and mode != "TF":
        by_column = np.zeros(width)
        by_column[ngram_indexes] = weights
        value *= g.constant(by_column).at([Coordinate(1)])
    return g.reshape(g.compute(value, (batch, width), DType.f32), (*x.shape[:-1], width))
