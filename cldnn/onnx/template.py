"""A model as a template: each of its regions is imported for shapes that may be symbolic."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from cldnn.frontend.template import WHOLE, ExtensibleTemplate, Instance, Region
from cldnn.onnx.context import Context
from cldnn.onnx.files import write_model
from cldnn.onnx.model import Model
from cldnn.onnx.regions import RegionImport
from cldnn.primitives import InputLayout, MutableData
from cldnn.primitives.core.declared import Declared
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import node_error
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import NodeId, Primitive


@dataclass(frozen=True)
class ModelTemplate(ExtensibleTemplate):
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

    def instance(self, shapes: Mapping[NodeId, Shape], region: Region = WHOLE) -> Instance:
        importer = RegionImport(self.model, self.inputs, self.added, self.trainable, shapes, region)
        instance = importer.instance()
        return replace(instance, primitives=self._with_variables(importer.g, instance.primitives))

    def is_exposed(self, id: NodeId) -> bool:
        return id in self.model.outputs or any(primitive.id == id for primitive in self.added)

    def save(self, path: Path, variables: Mapping[NodeId, Array]) -> None:
        for id in variables.keys() - self.model.weights.keys():
            raise node_error(
                id, "this weight was added to the model, and ONNX would lose it; save a checkpoint instead"
            )
        weights = {name: variables.get(name, data.values) for name, data in self.model.weights.items()}
        write_model(path, self.model.proto, weights)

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

    def _with_variables(self, g: Context, primitives: Iterable[Primitive]) -> list[Primitive]:
        for name in filter(g.evaluated.__contains__, self.must_train):
            raise node_error(
                name,
                "it decides a shape, a branch or a setting of an operator, so it cannot be trained; "
                "leave it out of trainable",
            )
        # What a rule has looked into is part of the structure.
        trained = set(self.trainable).difference(g.evaluated)
        return [
            MutableData(p.id, self.model.weights[p.id].values) if p.id in trained else p for p in primitives
        ]
