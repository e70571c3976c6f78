"""Counted loops, as a topology states them. The compiler repeats the body; for training it is unrolled."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from cldnn.primitives.core.arrays import Interval
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import Array, DType
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.loop_parts import Nest
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sizes import always_at_most
from cldnn.primitives.core.sources import InputLayout, Source, Stored
from cldnn.primitives.expr.expression import Expr, Read
from cldnn.primitives.ops.movement import Concatenation, Reorder, Reshape

MOST_STEPS = 2048
"""Of a loop that is unrolled."""
_FEW_STEPS = 7
"""So many take fewer launches unrolled, because a loop first has to set up its states."""
STEP = Layout(DType.i32, Format.bfyx, ())


class Stacked(NamedTuple):
    """A value that each step adds to an output, along a new first axis."""

    item: NodeId
    reverse: bool = False


@dataclass(frozen=True, eq=False)
class Loop:
    """Its ids are its own: nothing outside refers to them."""

    steps: int
    step: NodeId
    """The number of the step, from 0."""
    parameters: tuple[NodeId, ...]
    """The states, and then what the body reads from outside."""
    body: tuple[Primitive, ...]
    new_states: tuple[NodeId, ...]
    stacks: tuple[Stacked, ...]
    layouts: tuple[Layout, ...]
    """Of its results: the last states, and then the stacks."""
    index_ranges: tuple[tuple[NodeId, range | Interval], ...]

    def inlined(
        self, g: Builder, step: NodeId, arguments: Sequence[NodeId], within: Nest = ()
    ) -> tuple[list[NodeId], list[NodeId]]:
        """Adds the body once. Returns the new states, and the items of the stacks."""
        names, scope = {self.step: step, **dict(zip(self.parameters, arguments, strict=True))}, g.scope
        for part in self.body:
            own = replace(part, within=within) if isinstance(part, LoopResult) else part
            g.scope = part.id.partition("#")[0] or scope
            names[part.id] = g.add(own.reading(names).named)
        g.scope = scope
        return [names[id] for id in self.new_states], [names[stack.item] for stack in self.stacks]


@dataclass(frozen=True)
class LoopResult(Primitive):
    """One result of a loop. All that have the same loop and inputs are computed together."""

    inputs: tuple[NodeId, ...]
    """For the loop's parameters."""
    loop: Loop
    position: int
    within: Nest = ()
    """The loops around it that the compiler has opened."""

    input_fields = ("inputs",)

    def output_layout(self, *inputs: Layout) -> Layout:
        return self.loop.layouts[self.position]

    def index_ranges(self, *inputs: Layout) -> Mapping[NodeId, range | Interval]:
        outer = dict(zip(self.loop.parameters, self.inputs, strict=True))
        return {outer[id]: allowed for id, allowed in self.loop.index_ranges}

    def expand(self, g: Builder) -> Primitive:
        loop, key = self.loop, (self.loop, self.inputs)
        if not (g.unrolls or has_few(loop.steps)):
            return self
        if key not in g.unrolled:
            g.unrolled[key] = self._unrolled(g)
        parts, stack = g.unrolled[key][self.position], self.position - len(loop.new_states)
        if stack < 0:
            return Reorder(self.id, parts[0])
        return Reorder(self.id, stacked(g, parts[::-1] if loop.stacks[stack].reverse else parts))

    def reference(
        self, values: Mapping[NodeId, Array], layouts: Mapping[NodeId, Layout]
    ) -> dict[NodeId, Array]:
        loop, g = self.loop, Builder()
        step, *parameters = (g.add(InputLayout, x) for x in (STEP, *(layouts[id] for id in self.inputs)))
        new_states, items = loop.inlined(g, step, parameters)
        known = {id: part.values for id, part in g.primitives.items() if isinstance(part, Stored)}
        known.update(zip(parameters, (values[id] for id in self.inputs), strict=True))
        body = [part for part in g.primitives.values() if not isinstance(part, Source)]
        stack, collected = self.position - len(new_states), []
        for number in range(loop.steps):
            known[step] = np.array(number, np.int32)
            for part in body:
                known |= part.reference(known, g.layouts)
            collected += [known[items[stack]]] if stack >= 0 else []
            known |= {state: known[new] for state, new in zip(parameters, new_states, strict=False)}
        if stack < 0:
            return {self.id: known[parameters[self.position]]}
        return {self.id: np.stack(collected[::-1] if loop.stacks[stack].reverse else collected)}

    def _unrolled(self, g: Builder) -> list[list[NodeId]]:
        """Each last state alone in a list, and then each stack's items."""
        loop, steps, count = self.loop, int(self.loop.steps), len(self.loop.new_states)
        if steps > MOST_STEPS:
            raise Error(f"it has {steps} steps; run at most {MOST_STEPS} at a time, and pass the states on")
        states, rows = list(self.inputs[:count]), []
        for number in range(steps):
            known = len(g.primitives)
            states, items = loop.inlined(g, g.constant(np.int32(number)), [*states, *self.inputs[count:]])
            g.require_room((len(g.primitives) - known) * (steps - number - 1))
            rows.append(items)
        return [*([state] for state in states), *map(list, zip(*rows, strict=True))]


def has_few(steps: int) -> bool:
    return always_at_most(steps, _FEW_STEPS)


def position_at(step: NodeId, steps: int, reverse: bool) -> Expr:
    """Where a step lies in a sequence that is walked forwards or backwards."""
    return (steps - 1) - Read(step) if reverse else Read(step)


def add_loop(
    g: Builder,
    steps: int,
    initial: Sequence[NodeId],
    body: Callable[[NodeId, list[NodeId]], tuple[Sequence[NodeId], Sequence[Stacked]]],
) -> list[NodeId]:
    """Returns the last states, and then the stacks. A fixed number of steps is at least 1.

    `body` is called once, with the step's number and the states. It adds nodes to `g`, and returns the new
    states, in the old shapes and dtypes, and what to stack. Nodes that are the same in each step stay in `g`.
    """
    known, known_ranges = len(g.primitives), len(g.index_ranges)
    layouts = [replace(g[id], format=Format.bfyx) for id in initial]
    step, *states = (g.add(InputLayout, layout) for layout in (STEP, *layouts))
    new_states, stacks = body(step, states)
    layouts += [Layout(g[item].dtype, Format.bfyx, (steps, *g[item].shape)) for item, _ in stacks]

    varying = dict.fromkeys((step, *states))
    for part in [*islice(reversed(g.primitives.values()), len(g.primitives) - known)][::-1]:
        if any(id in varying for id in part.dependencies):
            varying[part.id] = None
    needed, parts = dict.fromkeys((*new_states, *(stack.item for stack in stacks))), []
    for part in map(g.pop, reversed(varying)):
        if part.id in needed and not isinstance(part, Source):
            needed.update(dict.fromkeys(part.dependencies))
            parts.append(part)
    captured = [id for id in needed if id not in varying]
    ranges = tuple(pair for pair in g.index_ranges[known_ranges:] if pair[0] in captured)
    loop = Loop(
        steps, step, (*states, *captured), (*parts[::-1],), (*new_states,), (*stacks,), (*layouts,), ranges
    )
    return [g.add(LoopResult, (*initial, *captured), loop, position) for position in range(len(layouts))]


def stacked(g: Builder, parts: Sequence[NodeId]) -> NodeId:
    """Stacks along a new first axis. It joins by halves, so a long list needs few distinct kernels."""
    if len(parts) == 1:
        return g.add(Reshape, parts[0], (1, *g[parts[0]].shape))
    half = 1 << (len(parts) - 1).bit_length() - 1
    return g.add(Concatenation, [stacked(g, parts[:half]), stacked(g, parts[half:])], 0)
