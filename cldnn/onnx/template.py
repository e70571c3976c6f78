"""A model as a template: it is imported anew for each set of shapes."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from cldnn.frontend.template import Instance, Template, outputs_with
from cldnn.onnx.context import Context, UndecidedError
from cldnn.onnx.files import write_model
from cldnn.onnx.model import Model
from cldnn.onnx.nodes import Scope, import_nodes, looked_up
from cldnn.onnx.value import Double, Value, empty
from cldnn.primitives import Data, InputLayout, MutableData, Reorder
from cldnn.primitives.core.dtypes import Array, dtype_of
from cldnn.primitives.core.errors import Error, blaming, node_error
from cldnn.primitives.core.layout import Format, Layout, Shape
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.primitives.core.sizes import Declared


@dataclass(frozen=True)
class ModelTemplate(Template):
    model: Model
    inputs: Mapping[NodeId, Declared]
    trainable: Collection[str]
    must_train: Collection[str] = ()
    """Those of `trainable` that the user named."""
    added: tuple[Primitive, ...] = ()
    """What the user has built on top of the model."""
    digest: str | None = None

    def extended(self, primitives: Sequence[Primitive]) -> Self:
        declared = {p.id: Declared.of(p.layout) for p in primitives if isinstance(p, InputLayout)}
        return replace(
            self,
            inputs={**self.inputs, **declared},
            added=(*self.added, *primitives),
            digest=None if primitives else self.digest,
        )

    def uses(self, id: NodeId) -> bool:
        return id in self.model.names

    def instance(self, shapes: Mapping[NodeId, Shape], decided: Mapping[NodeId, Array | None]) -> Instance:
        g = Context(
            [*self.model.names, *(primitive.id for primitive in self.added)],
            decided,
            self.model.functions,
            self.trainable,
        )
        scope = self._sources(g, shapes)
        try:
            import_nodes(g, self.model.proto.graph.node, scope, self.model.opsets)
        except UndecidedError as question:
            primitives = self._needed(g, g.builder.primitives.values(), [question.id])
            return Instance(primitives, [question.id], wanted=question.id, pins=question.pins)

        read = dict.fromkeys(id for primitive in self.added for id in primitive.dependencies)
        exposed = {name: _tensor(name, scope) for name in (*self.model.outputs, *filter(scope.get, read))}
        primitives = self._needed(g, _named(g, scope, exposed), exposed)
        nothing = {name: np.empty(x.shape, x.dtype.numpy) for name, x in exposed.items() if not x.size}
        return Instance([*primitives, *self.added], outputs_with(self.model.outputs, self.added), nothing)

    def save(self, path: Path, variables: Mapping[NodeId, Array]) -> None:
        if self.added:
            raise Error(
                "primitives were added to the model, and ONNX would lose them; save a checkpoint instead"
            )
        write_model(path, self.model.with_weights(variables))

    def check_trained(self, primitives: Sequence[Primitive], updated: Collection[NodeId]) -> None:
        for name in self.must_train:
            if name not in updated:
                raise node_error(
                    name,
                    "the loss has no gradient for it: it is unused, a running statistic, or read only "
                    "through integers, comparisons or quantisation; leave it out of trainable",
                )
        statistics = {id for primitive in primitives for id in primitive.untrained_ids}
        read = {primitive.id for primitive in primitives}.intersection(self.trainable)
        if idle := sorted(read.difference(updated, statistics)):
            warnings.warn(
                f"the weights {idle} will not train, since they decide a shape or the loss has no gradient "
                "for them; name the others in trainable",
                stacklevel=4,
            )

    def _sources(self, g: Context, shapes: Mapping[NodeId, Shape]) -> Scope:
        scope = {name: g.tensor(array) for name, array in self.model.doubles.items()}
        for name, data in self.model.weights.items():
            array = data.values
            scope[name] = (
                g.value(g.builder.insert(data)) if array.size else empty(array.shape, dtype_of(array))
            )
        for name, exported in self.model.inputs.items():
            shape = shapes[name]
            if exported.shape and isinstance(exported.shape[0], int) and exported.shape[0] != shape[0]:
                g.batch_change = exported.shape[0], shape[0]
            if 0 in shape:
                scope[name] = empty(shape, exported.dtype)
                continue
            with blaming(name):
                layout = Layout(exported.dtype, Format.bfyx, shape)
            scope[name] = g.value(g.builder.insert(InputLayout(name, layout)))
        return scope

    def _needed(
        self, g: Context, primitives: Iterable[Primitive], outputs: Iterable[NodeId]
    ) -> list[Primitive]:
        for name in filter(g.evaluated.__contains__, self.must_train):
            raise node_error(
                name,
                "it decides a shape, a branch or a setting of an operator, so it cannot be trained; "
                "leave it out of trainable",
            )
        needed, kept = {*outputs, *self.inputs}, []
        for primitive in reversed(list(primitives)):
            if primitive.id in needed:
                needed.update(primitive.dependencies)
                # What a rule has looked into is part of the structure.
                trains = primitive.id in self.trainable and primitive.id not in g.evaluated
                kept.append(
                    MutableData(primitive.id, self.model.weights[primitive.id].values)
                    if trains
                    else primitive
                )
        return kept[::-1]


def _tensor(name: str, scope: Scope) -> Value:
    value = looked_up(name, scope)
    if not isinstance(value, Value):
        raise Error(f"the output {name!r} is not a tensor; export the model with tensors as its outputs")
    if isinstance(value, Double):
        raise Error(f"the output {name!r} has the type double; cast it to float")
    return value


def _named(g: Context, scope: Scope, exposed: Mapping[str, Value]) -> list[Primitive]:
    """The primitives, under the names that the model has for their values."""
    names: dict[NodeId, str] = {}
    for name, value in (*exposed.items(), *scope.items()):
        is_unnamed = isinstance(value, Value) and value.size and value.id not in scope
        if name and is_unnamed and not isinstance(g.primitive(value), InputLayout):
            names.setdefault(value.id, name)
    primitives = [p.reading(names).named(names.get(id, id)) for id, p in g.builder.primitives.items()]
    for name, value in exposed.items():
        if not value.size:
            primitives.append(Data(name, 0))  # It only holds the place of the empty array.
        elif (id := names.get(value.id, value.id)) != name:
            primitives.append(Reorder(name, id))
    return primitives
