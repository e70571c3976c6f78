"""Host memory for the tensors that ranks add up, in a few large pieces."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.layout import Layout, logical_view

BUCKET_BYTES = 2**22
"""Enough to hide a message's latency, and few enough for the first to set out early."""


@dataclass(frozen=True)
class Bucket:
    values: Array
    tensors: Mapping[str, Array]
    """Views of the values: each in logical order, and lying as it does on the device."""


def buckets_for(layouts: Mapping[str, Layout]) -> list[Bucket]:
    groups: list[dict[str, Layout]] = []
    filled = BUCKET_BYTES
    for name, layout in layouts.items():
        if filled >= BUCKET_BYTES:
            groups.append({})
            filled = 0
        groups[-1][name] = layout
        filled += layout.nbytes
    return [_bucket(group) for group in groups]


def _bucket(layouts: Mapping[str, Layout]) -> Bucket:
    ends = np.cumsum([layout.size for layout in layouts.values()])
    values = np.zeros(ends[-1], np.float32)
    pieces = zip(layouts.items(), np.split(values, ends[:-1]), strict=True)
    return Bucket(values, {name: logical_view(piece, layout) for (name, layout), piece in pieces})
