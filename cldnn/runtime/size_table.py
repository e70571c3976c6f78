"""The values of an executable's symbolic sizes in one run, laid out as its launches read them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.size_evaluation import evaluator
from cldnn.runtime.backend import Words
from cldnn.runtime.executable import Executable, Sizes


class SizeTable:
    def __init__(self, executable: Executable[Any]) -> None:
        slots: dict[int, int] = {}

        def slots_of(sizes: Sequence[int]) -> Array:
            return np.array([slots.setdefault(size, len(slots)) for size in sizes], np.intp)

        structs = dict.fromkeys(
            x for step in executable.steps for x in step.arguments if isinstance(x, Sizes)
        )
        self._word_slots = slots_of([size for struct in structs for size in struct.values])
        self._item_slots = slots_of([step.groups * step.group_size for step in executable.steps])
        self._byte_slots = slots_of([spec.nbytes for spec in executable.buffers])
        self._evaluate = evaluator(executable.symbols, slots)

        self._words = np.zeros(len(self._word_slots), np.uint32)
        ends = np.cumsum([len(struct.values) for struct in structs], dtype=np.intp)
        self.words = dict(zip(structs, map(Words, np.split(self._words, ends)), strict=False))
        self.items = np.zeros(len(executable.steps), np.uintp)
        """The work items of each step."""

    def update(self, values: Sequence[int]) -> Array:
        """Changes `words` and `items` in place, and returns the bytes that each buffer needs."""
        numbers = np.array(self._evaluate(values), np.int64)
        self._words[:], self.items[:] = numbers[self._word_slots], numbers[self._item_slots]
        return np.asarray(numbers[self._byte_slots])
