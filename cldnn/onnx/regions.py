"""Imports one region: from a place in a graph up to its end, or to a node that needs a value from a run."""

from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from cldnn.frontend.control import (
    Alias,
    Body,
    Branch,
    Continuation,
    Entry,
    HostResult,
    HostValue,
    Loop,
    Parts,
    Resume,
    Scan,
    Slices,
    Walk,
    item_name,
    rows_name,
)
from cldnn.frontend.template import Instance, Region, outputs_with, with_named_sizes
from cldnn.onnx.blocks import Block
from cldnn.onnx.context import MOST_SIZES, Context, UndecidedError
from cldnn.onnx.graphs import name_of
from cldnn.onnx.model import Model
from cldnn.onnx.nodes import Scope, import_nodes, looked_up
from cldnn.onnx.tensors import array_of
from cldnn.onnx.value import Rows, Unlisted, Value, empty
from cldnn.primitives import Concatenation, Data, InputLayout, Reorder
from cldnn.primitives.core.declared import Declared
from cldnn.primitives.core.dtypes import Array, exact_dtype_of
from cldnn.primitives.core.errors import Error, blaming, no_such
from cldnn.primitives.core.layout import Format, Layout, Shape
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sizes import always_at_most
from cldnn.primitives.core.sources import SETTINGS


class RegionImport:
    def __init__(
        self,
        model: Model,
        declared: Mapping[str, Declared],
        added: Sequence[Primitive],
        trainable: Collection[str],
        shapes: Mapping[str, Shape],
        region: Region,
    ) -> None:
        """`added` is what the user has built on top of the model. It belongs to the last region."""
        self._model, self._declared, self._added = model, declared, added
        self._shapes, self._region = shapes, region
        self._block = model.main.at(region.place)
        self._given: dict[str, Any] = {}
        reserved = [*model.names, *shapes, *self._block.makers, *(primitive.id for primitive in added)]
        self.g = Context(reserved, self._given.get, model.functions, trainable)
        self._own: Scope = {}
        self._scope: Scope = ChainMap(self._own, self._given, _Constants(self.g, model, self._block))

    def instance(self) -> Instance:
        g, place, nodes = self.g, self._region.place, self._block.graph.node
        self._take_given()
        for position in range(place[-1] if place else 0, len(nodes)):
            node, g.pinned_values = nodes[position], {}
            g.may_end_region = node.op_type in ("If", "Loop", "Scan") and not self._region.is_whole
            try:
                import_nodes(g, [node], self._scope, self._model.opsets)
            except UndecidedError as question:
                return self._ending_at(position, question)
        if not place:
            return self._whole()
        if self._block.outer:
            return self._handing_on(
                {name: looked_up(name, self._scope) for name in self._block.outputs}, None
            )
        return self._last()

    def _take_given(self) -> None:
        g, region, own = self.g, self._region, {primitive.id for primitive in self._added}
        for name, shape in self._shapes.items():
            exported = self._model.inputs.get(name) if not region.place else None
            if (
                exported
                and exported.shape
                and isinstance(exported.shape[0], int)
                and exported.shape[0] != shape[0]
            ):
                g.batch_change = exported.shape[0], shape[0]
            dtype = region.dtypes.get(name) or self._declared[name].dtype
            if 0 in shape:
                self._given[name] = empty(shape, dtype)
            elif name not in own:
                with blaming(name):
                    self._given[name] = g.value(
                        g.builder.insert(InputLayout(name, Layout(dtype, Format.bfyx, shape)))
                    )
        for name, array in region.known.items():
            g.builder.scope = name
            self._given[name] = (
                g.constant(array, region.dtypes[name]) if name in region.dtypes else g.tensor(array)
            )
        for name, length in region.sequences.items():
            items = (self._given[item_name(name, at)] for at in range(length or 0))
            if whole := self._given.get(rows_name(name)):
                self._given[name] = (Rows(whole, name),) if whole.shape[0] else ()
            else:
                self._given[name] = (Unlisted(name),) if length is None else tuple(items)

    @cached_property
    def _final_names(self) -> list[str]:
        """What has to last until the end of the block."""
        if self._block.outer:
            return self._block.outputs
        wanted = (*self._outputs, *(id for primitive in self._added for id in primitive.dependencies))
        # The added primitives' names for sizes are looked up in the inputs.
        inputs = self._declared if self._added else ()
        return [
            *dict.fromkeys(x for x in (*wanted, *inputs) if x in self._model.names or x in self._declared)
        ]

    @cached_property
    def _outputs(self) -> Sequence[str]:
        return self._region.outputs or outputs_with(self._model.outputs, self._added)

    def _whole(self) -> Instance:
        read = [id for primitive in self._added for id in primitive.dependencies]
        names = (*self._model.outputs, *filter(self._scope.get, (*read, *(self._region.outputs or ()))))
        exposed = {name: _tensor(name, self._scope) for name in names}
        primitives = self._primitives(exposed, kept=self._declared)
        nothing = {name: HostValue(x.dtype.numpy.name, x.shape) for name, x in exposed.items() if not x.size}
        added = with_named_sizes(self._added, self._declared, self._shapes)
        return Instance([*primitives, *added], outputs_with(self._model.outputs, self._added), nothing)

    def _last(self) -> Instance:
        """The end of a model that has several regions."""
        own = {primitive.id for primitive in self._added}
        for name in (name for name in self._outputs if name not in own and name not in self._scope):
            raise no_such("node to output named", name, [*self._model.names, *own])
        read = [id for primitive in self._added for id in primitive.dependencies if id not in own]
        values = {name: _tensor(name, self._scope) for name in self._outputs if name not in own}
        exposed, results = self._divided(values)
        for_added = {name: _tensor(name, self._scope) for name in read if name in self._scope}
        primitives = [
            *self._primitives(exposed | for_added),
            *with_named_sizes(self._added, self._declared, self._shapes),
        ]
        outputs = [name for name in self._outputs if name in own or name in exposed]
        return Instance(primitives, outputs, results, None, is_whole=False, model_outputs=self._outputs)

    def _ending_at(self, position: int, question: UndecidedError) -> Instance:
        node, block = self._block.graph.node[position], self._block
        values = {x: self._scope[x] for x in block.live_at(position, self._final_names) if x in self._scope}
        then: Continuation
        if self.g.may_end_region and not self._is_known_to_skip(node):
            # The host needs these even if they are constants.
            values |= {name: looked_up(name, self._scope) for name in node.input if name}
            then = self._control_flow(position)
        else:
            assert question.value
            values |= self.g.pinned_values
            if isinstance(question.value, Unlisted):
                wanted = question.value.name
            else:
                wanted = next(
                    (name for name, value in values.items() if value == question.value), question.key
                )
            values[wanted] = self._given[wanted] if isinstance(question.value, Unlisted) else question.value
            reads = {*values, *self._entry(position).reads}
            then = Resume(
                wanted,
                Entry(self._entry(position).place, tuple(sorted(reads))),
                self._varying(question.value),
            )
        return self._handing_on(values, then)

    def _is_known_to_skip(self, node: Any) -> bool:
        """Whether it is a loop with no turns, whose body is imported only for its shapes."""
        known = (self._region.known.get(name) for name in node.input[:2] if node.op_type == "Loop")
        return any(x is not None and x.dtype != object and x.size == 1 and x.item() <= 0 for x in known)

    def _entry(self, position: int) -> Entry:
        return Entry(
            (*self._region.place[:-1], position), tuple(self._block.live_at(position, self._final_names))
        )

    def _control_flow(self, position: int) -> Branch | Loop | Scan:
        node, after = self._block.graph.node[position], self._entry(position + 1)
        bodies = {}
        for number, attribute in enumerate(each for each in node.attribute if each.HasField("g")):
            block = self._block.child(position, number)
            place = (*self._region.place[:-1], position, number, 0)
            entry = Entry(place, tuple(block.live_at(0, block.outputs)))
            bodies[attribute.name] = Body(entry, tuple(block.inputs), tuple(block.outputs))
        if node.op_type == "If":
            choices = bodies["then_branch"], bodies["else_branch"]
            return Branch(name_of(node), node.input[0], *choices, tuple(node.output), after)
        if node.op_type == "Scan":
            return _scan(node, bodies["body"], after)
        count, condition, *carried = *node.input, *[""] * (2 - len(node.input))
        body, outputs = bodies["body"], tuple(node.output)
        return Loop(
            name_of(node), count, condition, tuple(carried), body, outputs, after, self._entry(position)
        )

    def _varying(self, value: Value | Unlisted) -> tuple[bool, ...] | None:
        """In a shape that is put together from parts, the constant ones stay fixed."""
        primitive = self.g.primitive(value) if isinstance(value, Value) and value.rank == 1 else None
        if not isinstance(primitive, Concatenation):
            return None
        parts = map(self.g.value, primitive.inputs)
        return tuple(self.g.folded(part) is None for part in parts for _ in range(part.size))

    def _handing_on(self, values: Mapping[str, Any], then: Continuation | None) -> Instance:
        exposed, results = self._divided(values)
        primitives = self._primitives(exposed, in_order=True)
        return Instance(primitives, list(exposed), results, then, is_whole=False)

    def _divided(self, values: Mapping[str, Any]) -> tuple[dict[str, Value], dict[str, HostResult]]:
        """The values that the device has to compute, and those that the host can give."""
        exposed: dict[str, Value] = {}
        results: dict[str, HostResult] = {}
        names = {
            value: name for name, value in self._given.items() if isinstance(value, Value) and value.node
        }

        def add(name: str, value: Any) -> None:
            if value is None or self._given.get(name) is value:
                return
            if isinstance(value, tuple):
                parts = {item_name(f"{name}+", at): x for at, x in enumerate(value)}
                for part, item in parts.items():
                    add(part, None if _earlier_name(item) else item)
                results[name] = Parts(tuple(_earlier_name(item) or part for part, item in parts.items()))
            elif isinstance(value, Rows):
                add(rows_name(name), value.whole)
                results[name] = Slices(rows_name(name))
            elif value in names:
                results[name] = Alias(names[value])
            elif not value.size:
                results[name] = HostValue(value.dtype.numpy.name, value.shape)
            elif always_at_most(value.size, MOST_SIZES) and (array := self._on_host(value)) is not None:
                numbers = (int(x) if isinstance(x, bool) else x for x in array.ravel().tolist())
                results[name] = HostValue(value.dtype.numpy.name, value.shape, tuple(numbers))
            else:
                exposed[name] = value

        for name, value in values.items():
            add(name, value)
        return exposed, results

    def _on_host(self, value: Value) -> Array | None:
        """Later regions are compiled for each real that they are given, so only constant ones are."""
        return self.g.folded(value) if value.is_float else self.g.symbolic(value)

    def _primitives(
        self, exposed: Mapping[str, Value], kept: Iterable[str] = (), in_order: bool = False
    ) -> list[Primitive]:
        """Those that `exposed` needs, under the model's names. With `in_order`, it is made row-major."""
        g, names = self.g, dict[NodeId, str]()
        for name, value in (*(() if in_order else exposed.items()), *self._own.items()):
            is_unnamed = isinstance(value, Value) and value.size and value.id not in self._scope
            if name and is_unnamed and not (in_order and name in exposed):
                names.setdefault(value.id, name)
        primitives = [p.reading(names).named(names.get(id, id)) for id, p in g.builder.primitives.items()]
        for name, value in exposed.items():
            if not value.size:
                primitives.append(Data(name, 0))  # It only holds the place of the empty array.
            elif (id := names.get(value.id, value.id)) != name:
                primitives.append(Reorder(name, id, Format.bfyx if in_order else None))
        needed, found = {*exposed, *kept}, []
        for primitive in reversed(primitives):
            if primitive.id in needed and primitive.id not in SETTINGS:
                needed.update(primitive.dependencies)
                found.append(primitive)
        return found[::-1]


class _Constants(dict[str, Any]):
    """The values that depend on no input, each imported when it is first asked for."""

    def __init__(self, g: Context, model: Model, block: Block) -> None:
        self._g, self._model, self._block = g, model, block
        self._outer = _Constants(g, model, block.outer) if block.outer else None

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._block.is_constant(name)

    def __missing__(self, name: str) -> Any:
        block = self._block
        if name not in self:
            raise KeyError(name)
        if not block.defines(name):
            assert self._outer is not None
            return self._outer[name]
        if name not in block.makers:
            self[name] = self._stored(name)
        else:
            nodes = (block.graph.node[position] for position in sorted(self._makers_of(name)))
            import_nodes(self._g, nodes, self, self._model.opsets)
        return self[name]

    def _makers_of(self, name: str) -> Iterator[int]:
        pending, seen = [name], set[int]()
        while pending:
            position = self._block.makers.get(name := pending.pop())
            if position is not None and position not in seen and not dict.__contains__(self, name):
                seen.add(position)
                pending += self._block.read_by[position]
                yield position

    def _stored(self, name: str) -> Value:
        g, model = self._g, self._model
        if self._block.outer:
            return g.tensor(array_of(next(x for x in self._block.graph.initializer if x.name == name)))
        array = model.weights[name].values
        return (
            g.value(g.builder.insert(model.weights[name]))
            if array.size
            else empty(array.shape, exact_dtype_of(array))
        )


def _scan(node: Any, body: Body, after: Entry) -> Scan:
    settings = {attribute.name: attribute for attribute in node.attribute}
    count = len(node.input) - settings["num_scan_inputs"].i

    def walks(names: Sequence[str], side: str) -> tuple[Walk, ...]:
        axes, directions = (
            [*(settings[key].ints if key in settings else ()), *[0] * len(names)]
            for key in (f"scan_{side}_axes", f"scan_{side}_directions")
        )
        return tuple(map(Walk, names, axes, map(bool, directions)))

    scanned, stacked = walks(node.input[count:], "input"), walks(node.output[count:], "output")
    return Scan(name_of(node), (*node.input[:count],), scanned, body, (*node.output[:count],), stacked, after)


def _earlier_name(item: Value | Rows | Unlisted) -> str | None:
    """Of the sequence from an earlier region that it stands for, if it does."""
    return None if isinstance(item, Value) else item.name


def _tensor(name: str, scope: Scope) -> Value:
    value = looked_up(name, scope)
    if not isinstance(value, Value):
        raise Error(f"the output {name!r} is not a tensor; export the model with tensors as its outputs")
    return value
