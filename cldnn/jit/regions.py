"""Runs a model region by region, and follows its branches and loops on the host in between."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import chain, count

import numpy as np

from cldnn.frontend.control import (
    Alias,
    Body,
    Branch,
    Entry,
    HostValue,
    Loop,
    Place,
    Resume,
    Scan,
    Slices,
    Walk,
)
from cldnn.jit.operands import COMPUTED, Items, Operand, Scope, case_of, flattened, origins_of
from cldnn.jit.shape_cache import Loaded, ShapeCache
from cldnn.primitives.core.arrays import check_indices
from cldnn.primitives.core.dtypes import ALL_FLOATS, Array
from cldnn.primitives.core.errors import Error, blaming, node_error
from cldnn.primitives.core.layout import Format, Layout
from cldnn.runtime.backend import Queue
from cldnn.runtime.input_checks import require_inputs
from cldnn.runtime.memory import DeviceTensor, Memory


def checked_region(cache: ShapeCache, place: Place, given: Scope) -> Loaded:
    """The region at the sizes of `given`, which it accepts. Nothing is enqueued."""
    loaded = cache.loaded_for(case_of(place, given), partial(origins_of, given))
    for id, input in loaded.executable.inputs.items() if loaded.compiled.executable else ():
        operand = given.get(id)
        if input.allowed and isinstance(operand, Operand) and operand.array is not None:
            with blaming(id):
                check_indices(operand.array, loaded.executor.input(id).allowed or input.allowed)
    return loaded


class Run:
    """One run of a network. Its outputs stay valid while it lives."""

    def __init__(self, cache: ShapeCache, queue: Queue, number: int) -> None:
        self._cache, self._queue, self._number = cache, queue, number
        self.regions: dict[Loaded, None] = {}
        """Those that have run, each once, in order."""
        self._scope: Scope = {}

    def start(self, first: Loaded, inputs: Scope) -> None:
        self._scope = dict(inputs)
        self.last = self._follow(first, inputs, self._scope)

    def output(self, name: str) -> Array:
        if self._is_in_scope(name):
            operand = _tensor(self._scope, name)
            array = operand.tensor.numpy() if operand.tensor else np.array(operand.on_host(), order="C")
        else:
            array = self.last.output(name)
        for loaded in self.regions:
            loaded.warn_of_overflow()
        return array

    def tensor(self, name: str) -> DeviceTensor | None:
        """That output, if it is on the device."""
        return _tensor(self._scope, name).tensor if self._is_in_scope(name) else self.last.tensor(name)

    def _is_in_scope(self, name: str) -> bool:
        compiled = self.last.compiled
        return name in compiled.results or not (compiled.executable and name in compiled.executable.outputs)

    def _follow(self, loaded: Loaded, given: Scope, scope: Scope, is_nested: bool = False) -> Loaded:
        """Runs a region and those after it, to the end of their graph. Returns the last."""
        while True:
            self._execute(loaded, given, scope, lends=is_nested or loaded.compiled.then is not None)
            match then := loaded.compiled.then:
                case None:
                    return loaded
                case Resume():
                    scope[then.wanted], entry = self._known(scope[then.wanted], then.varying), then.entry
                case Branch():
                    body = then.if_true if _number(scope, then.condition, then.node) else then.if_false
                    scope.update(zip(then.outputs, self._call(body, (), scope), strict=False))
                    entry = then.entry
                case Loop():
                    entry = self._loop(then, scope)
                case Scan():
                    entry = self._scan(then, scope)
            given = self._given(entry, scope)
            for name in scope.keys() - given.keys():
                del scope[name]  # Its memory may be written again.
            loaded = checked_region(self._cache, entry.place, given)

    def _given(self, entry: Entry, scope: Scope) -> Scope:
        declared = self._cache.specialiser.template.inputs
        for id in (name for name in entry.reads if name not in scope and name in declared):
            raise node_error(id, f"the input is missing; give it an array of shape {declared[id].shape}")
        return flattened(scope, entry.reads)

    def _execute(self, loaded: Loaded, given: Scope, scope: Scope, lends: bool) -> None:
        """Adds the region's results to `scope`."""
        self.regions[loaded], results = None, Scope()
        if executable := loaded.compiled.executable:
            executor = loaded.executor
            require_inputs(given, executable.inputs)
            for id in (id for id, input in executable.inputs.items() if input.is_read):
                operand = _tensor(given, id)
                if operand.tensor:
                    executor.borrow_input(id, operand.tensor)
                else:
                    executor.set_input(id, operand.on_host())
                    operand.tensor = executor.lend(id)
            loaded.execute(self._number)
            for name, id in executable.outputs.items() if lends else ():
                tensor, sizes = executor.lend(id), executable.tensors[id].layout.shape
                results[name] = Operand(tensor.layout.dtype, tensor.layout.shape, None, tensor, sizes)
        for name, result in loaded.compiled.results.items():
            if isinstance(result, HostValue):
                is_known = bool(result.values)
                results[name] = Operand.of(loaded.host_array(result), result.values or result.shape, is_known)
            elif isinstance(result, Alias):
                results[name] = given[result.name]
            elif isinstance(result, Slices):
                results[name] = Items(rows=_tensor(results, result.name).as_tensor())
            else:
                results[name] = _joined([results.get(part) or given[part] for part in result.names])
        scope.update(results)

    def _known(self, value: Operand | Items, varying: Collection[bool] | None) -> Operand | Items:
        if isinstance(value, Items):
            if len({item.shape for item in value.items}) != 1 or 0 in value.items[0].shape:
                return Items(tuple(item.as_tensor() for item in value.items), is_known=True)
            stack = _Stack(self._queue, "")
            for item in value.items:
                stack.append(item)
            value.rows = stack.whole()  # In place, so that later turns of a loop find it.
            return value
        array = value.on_host()
        sizes = [
            COMPUTED if varies else None for varies in varying or [value.dtype not in ALL_FLOATS] * array.size
        ]
        return Operand.of(array, sizes, is_known=True)

    def _call(self, body: Body, arguments: Sequence[Operand | Items], outer: Scope) -> list[Operand | Items]:
        scope = outer | dict(zip(body.inputs, arguments, strict=False))
        given = self._given(body.entry, scope)
        self._follow(checked_region(self._cache, body.entry.place, given), given, scope, is_nested=True)
        return [scope[name] for name in body.outputs]

    def _loop(self, loop: Loop, scope: Scope) -> Entry:
        limit = _number(scope, loop.count, loop.node) if loop.count else np.inf
        goes_on = Operand.of(np.array(True), is_known=True)
        if not (limit > 0 and (not loop.condition or _number(scope, loop.condition, loop.node))):
            for name in filter(None, (loop.count, loop.condition)):
                scope[name] = Operand.of(_tensor(scope, name).on_host(), is_known=True)
            return loop.without_turns
        carried = [scope[name] for name in loop.carried]
        stacks = [_Stack(self._queue, loop.node) for _ in loop.outputs[len(carried) :]]
        for turn in count():
            # A carried number may take any value, so the device computes with it.
            states = (x.as_tensor() if isinstance(x, Operand) else x for x in carried)
            number = Operand.of(np.array(turn), [COMPUTED], is_known=True)
            condition, *results = self._call(loop.body, (number, goes_on, *states), scope)
            carried = results[: len(carried)]
            for stack, item in zip(stacks, results[len(carried) :], strict=False):
                stack.append(_tensor({loop.node: item}, loop.node))
            if turn + 1 >= limit or (loop.condition and not _number({"": condition}, "", loop.node)):
                break
        scope.update(zip(loop.outputs, (*carried, *(stack.whole() for stack in stacks)), strict=False))
        return loop.entry

    def _scan(self, scan: Scan, scope: Scope) -> Entry:
        carried = [_tensor(scope, name).as_tensor() for name in scan.carried]
        stacks = [_Stack(self._queue, scan.node) for _ in scan.stacked]
        for slices in zip(*(_slices(_tensor(scope, walk.name), walk) for walk in scan.scanned), strict=True):
            given = self._call(scan.body, (*carried, *slices), scope)
            results = [_tensor({scan.node: x}, scan.node).as_tensor() for x in given]
            carried = results[: len(carried)]
            for stack, item in zip(stacks, results[len(carried) :], strict=False):
                stack.append(item)
        scope.update(zip(scan.outputs, carried, strict=False))
        scope.update(
            (walk.name, _placed(x.whole(), walk)) for walk, x in zip(scan.stacked, stacks, strict=True)
        )
        return scan.entry


class _Stack:
    """The values that a loop's turns give, side by side in a buffer that doubles when it is full."""

    def __init__(self, queue: Queue, node: str) -> None:
        self._queue, self._node, self._count = queue, node, 0
        self._memory = Memory(queue, 256)

    def append(self, item: Operand) -> None:
        if not self._count:
            self._layout, self._sizes = (
                Layout(item.dtype, Format.bfyx, ()).resized(item.shape),
                item.as_tensor().sizes,
            )
        if item.shape != self._layout.shape:
            problem = f"it stacks the shapes {self._layout.shape} and {item.shape}; give every turn the same"
            raise node_error(self._node, problem)
        nbytes, self._count = self._layout.nbytes, self._count + 1
        start = nbytes * (self._count - 1)
        if start + nbytes > self._memory.nbytes:
            old, self._memory = self._memory, Memory(self._queue, 2 * start + nbytes)
            if start:
                self._queue.copy(self._memory.buffer, 0, old.buffer, start)
        if nbytes:
            source = item.tensor.memory.buffer if item.tensor else self._queue.buffer_of(item.on_host())
            self._queue.copy(self._memory.buffer, start, source, nbytes)

    def whole(self) -> Operand:
        layout = self._layout.resized((self._count, *self._layout.shape))
        sizes = (COMPUTED, *(self._sizes or self._layout.shape))
        return Operand(layout.dtype, layout.shape, None, DeviceTensor(self._memory, layout), sizes)


def _slices(whole: Operand, walk: Walk) -> Iterator[Operand]:
    sizes = [
        size for axis, size in enumerate(whole.as_tensor().sizes) if axis != walk.axis % len(whole.shape)
    ]
    rows = np.moveaxis(whole.on_host(), walk.axis, 0)
    return (Operand.of(np.array(row, order="C"), sizes) for row in (rows[::-1] if walk.is_reversed else rows))


def _placed(stack: Operand, walk: Walk) -> Operand:
    """With its first axis where the walk has it."""
    if not (walk.axis or walk.is_reversed):
        return stack
    count, *sizes = stack.sizes
    sizes.insert(walk.axis % len(stack.shape), count)
    rows = stack.on_host()[:: -1 if walk.is_reversed else 1]
    return Operand.of(np.ascontiguousarray(np.moveaxis(rows, 0, walk.axis)), sizes)


def _tensor(scope: Scope, name: str) -> Operand:
    if not isinstance(value := scope[name], Operand):
        raise Error(f"{name!r} is a sequence, where a tensor is needed; export the model with tensors there")
    return value


def _number(scope: Scope, name: str, node: str) -> float:
    if (array := _tensor(scope, name).on_host()).size != 1:
        raise node_error(node, f"its condition or count has the shape {array.shape}; give a single value")
    return array.item()  # type: ignore[no-any-return]


def _joined(parts: Sequence[Operand | Items]) -> Items:
    if len(parts) == 1 and isinstance(parts[0], Items):
        return parts[0]
    return Items(tuple(chain.from_iterable(x.listed() if isinstance(x, Items) else (x,) for x in parts)))
