"""The candidate for `amx_tiles.cl`: products of bf16 or of bytes, on the matrix units of Intel's CPUs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from cldnn.kernel_selector.candidate import Modelled
from cldnn.kernel_selector.candidates.cpu import panels
from cldnn.kernel_selector.candidates.generic import products
from cldnn.kernel_selector.cost import cost_model, counting
from cldnn.kernel_selector.cost.cost_model import CostFeatures, LaunchCost
from cldnn.kernel_selector.device import DeviceDescription
from cldnn.kernel_selector.ir.indexing import ceil_div
from cldnn.kernel_selector.ir.problems import Contraction
from cldnn.kernel_selector.plan import Plan
from cldnn.primitives.core.sizes import is_symbolic, typical

HEADERS = "cpu/amx.h", "cpu/amx_squares.h"
SIDE, _STEP = 32, 16
"""The rows and columns of a square of sums, and the words that one step adds to each."""
_STEP_CLOCKS = 64
_STACK_BYTES = 2**18
"""For a band of `a`, and as much again for the sums that wait for its next block."""
_BANDS, _STRIPS = (1, 2, 4, 8), (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)


@dataclass(frozen=True)
class AmxBlocking:
    """A work item takes `band` by `strip` squares of sums."""

    band: int
    strip: int
    copy_a: bool
    """Whether `a` is first copied with its padding written out."""
    strips_fastest: bool
    """Whether neighbouring work items, and so mostly those of one core, share their rows."""


class AmxTiles(Modelled[Contraction, AmxBlocking]):
    """Takes contractions that are packed for dot products."""

    def validate(self, problem: Contraction, device: DeviceDescription) -> str | None:
        return refusal(device) or products.refusal(problem)

    def configs(self, problem: Contraction, device: DeviceDescription) -> Iterator[AmxBlocking]:
        _, m, n, _ = problem.sizes
        copies = (False, True) if problem.a.bounds else (False,)
        for band, strip, copy_a, strips_fastest in product(
            _evened(_BANDS, m), _evened(_STRIPS, n), copies, (True, False)
        ):
            config = AmxBlocking(band, strip, copy_a, strips_fastest)
            if not _has_blocks(problem, config) or 4 * band * strip * SIDE**2 <= _STACK_BYTES:
                yield config

    def launch_costs(
        self, problem: Contraction, config: AmxBlocking, device: DeviceDescription
    ) -> Iterator[LaunchCost]:
        batch, m, n, k = problem.typical_sizes
        a, reading = panels.reading_of(problem, config.copy_a)
        rows, columns = min(m, config.band * SIDE), min(n, config.strip * SIDE)
        squares, run = ceil_div(rows, SIDE // 2) / 2 * config.strip, typical(reading.run)
        copies = k / (_STEP if reading.stride == 1 and run % _STEP == 0 else 2)
        finish = panels.finish_cost(problem, device.vector_width)
        each = (
            CostFeatures(products=ceil_div(k, _STEP) * _STEP_CLOCKS) * squares
            + CostFeatures(squares=128 * ceil_div(k, _block(problem, config))) * squares
            + CostFeatures(copies=4 * copies, runs=k / run * (4 + 2 * len(a.bounds))) * rows
            + CostFeatures(finish=finish.total / 2 * rows * ceil_div(columns, device.vector_width))
            + CostFeatures(
                items=500, prefetches=3 * k * config.strip * (4 * batch * n * k > panels.CACHED_BYTES)
            )
        )
        bands, strips = ceil_div(m, rows), ceil_div(n, columns)
        share = ceil_div(batch * bands * strips, device.compute_units)
        # What a core's work items have in common stays in its cache, if that has the room.
        sides = [(rows * min(4 * k, typical(a.tensor.nbytes) / batch / m), bands), (4 * k * columns, strips)]
        (slow, _), (fast, count) = sides if config.strips_fastest else sides[::-1]
        room = device.cache_bytes / 2
        fetched = slow * (ceil_div(share, count) if slow + fast <= room else share)
        fetched += fast * (min(share, count) if slow + fast * count <= room else share)
        moved = counting.traffic(problem.store_elements, (problem.column,))
        # Cores differ in speed, so the last work item ends when the others have been idle for half its time.
        yield cost_model.launch(
            "amx_tiles", device, each * (share + 0.5), CostFeatures(fetched=fetched / 8), moved=moved
        )
        yield from panels.costs(problem, SIDE, config.copy_a, device)

    def plan(self, problem: Contraction, config: AmxBlocking, device: DeviceDescription) -> Plan:
        batch, m, n, _ = problem.sizes
        operands = panels.prepared(problem, SIDE, config.copy_a, device.vector_width, device)
        constants = {
            **operands.constants,
            "WORD": "int" if problem.folds_integers else "float",
            "BAND_SQUARES": config.band,
            "STRIP_PANELS": config.strip,
            "BLOCK": _block(problem, config),
            "HAS_BLOCKS": _has_blocks(problem, config),
            "STRIPS_FASTEST": config.strips_fastest,
        }
        items = batch * ceil_div(m, config.band * SIDE) * ceil_div(n, config.strip * SIDE)
        files = [*HEADERS, "cpu/amx_tiles.cl"]
        return operands.copies + operands.source.plan(files, constants, items, 1, operands.tensors)


def refusal(device: DeviceDescription) -> str | None:
    return None if device.is_cpu and device.has_amx else "it needs a CPU with AMX"


def _evened(counts: tuple[int, ...], size: int) -> list[int]:
    """Each count of squares, lowered as far as it can be without cutting `size` into more pieces."""
    if is_symbolic(size):
        return list(counts)
    squares = ceil_div(size, SIDE)
    return sorted({panels.evened(squares, count) for count in counts})


def _block(problem: Contraction, config: AmxBlocking) -> int:
    """The words of each row that are on the stack at a time."""
    k, steps = problem.sizes[3], _STACK_BYTES // (4 * SIDE * _STEP * config.band)
    return steps * _STEP if is_symbolic(k) else min(k, panels.evened(ceil_div(k, _STEP), steps) * _STEP)


def _has_blocks(problem: Contraction, config: AmxBlocking) -> bool:
    return problem.sizes[3] != _block(problem, config)
