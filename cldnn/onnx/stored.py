"""A model's files as a template. While the cache holds what was compiled from them, they are never parsed."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache as memoised
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from cldnn.frontend.template import WHOLE, ExtensibleTemplate, Instance, Region, Template
from cldnn.onnx.protobuf_wire import external_data_error
from cldnn.primitives.core.declared import Declared, narrowed_inputs
from cldnn.primitives.core.dtypes import Array
from cldnn.primitives.core.errors import Error
from cldnn.primitives.core.layout import Shape
from cldnn.primitives.core.primitive import NodeId, Primitive
from cldnn.storage import cache
from cldnn.storage.files import checked_path
from cldnn.storage.snapshots import Snapshot

if TYPE_CHECKING:
    from cldnn.onnx.model import Model


class _Manifest(msgspec.Struct):
    """What has to be known of a model before its executables can be looked for."""

    locations: list[str]
    """Of its external data."""
    inputs: dict[str, Declared]


def narrows(doubles: object) -> bool:
    if not (isinstance(doubles, str) and doubles in ("f64", "f32")):
        raise Error(
            f"doubles takes 'f64', or 'f32' to compute the model's doubles as floats; not {doubles!r}"
        )
    return doubles == "f32"


class ModelFiles:
    def __init__(self, source: str | PathLike[str], doubles: object) -> None:
        self._narrows = narrows(doubles)
        self._source, self._path = source, checked_path(source, "a model")
        self._external: dict[str, Snapshot] = {}
        self._model: Model | None = None
        with self._named_in_errors():
            self._main = Snapshot(self._path)
            key = cache.key_of(self._main.digest, self._narrows, cache.package_digest(), _onnx_identity())
            stored = cache.load(cache.Kind.executables, key)
            manifest = stored and msgspec.msgpack.decode(stored, type=_Manifest)
            for location in manifest.locations if manifest else ():
                self._external_file(location)
        if not manifest:
            manifest = _Manifest(inputs=self.model().inputs, locations=list(self._external))
            cache.save(cache.Kind.executables, key, [msgspec.msgpack.encode(manifest)])
        self.inputs = manifest.inputs
        self.digest = cache.key_of(key, [snapshot.digest for snapshot in self._external.values()])

    def model(self) -> "Model":
        if self._model is None:
            from cldnn.onnx.files import parse_model  # onnx is slow to import.
            from cldnn.onnx.model import Model

            with self._named_in_errors():
                self._model = Model(*parse_model(self._main.contents, self._external_contents), self._narrows)
        return self._model

    def keep(self) -> None:
        """From now on the user's files may change."""
        with self._named_in_errors():
            for snapshot in self._main, *self._external.values():
                snapshot.contents  # noqa: B018

    def discard_copies(self) -> None:
        for snapshot in self._main, *self._external.values():
            snapshot.discard_copy()

    def _external_contents(self, location: str) -> Array:
        return self._external_file(location).contents

    def _external_file(self, location: str) -> Snapshot:
        """A link may lead to the folder that the model really lies in, as in the Hugging Face cache."""
        if location not in self._external:
            try:
                stated = Path(os.path.normpath(location))
                real = Path(os.path.realpath(self._path.parent / location))
                folders = self._path.parent.resolve(), self._path.resolve().parent
                if stated.anchor or os.pardir in stated.parts or {*folders}.isdisjoint(real.parents):
                    raise ValueError(f"{location!r} leads out of the model's folder")
                if real.exists() and not real.is_file():
                    raise ValueError(f"{location!r} is not a file")
                self._external[location] = Snapshot(real)
            except (OSError, ValueError) as cause:
                raise external_data_error(cause) from cause
        return self._external[location]

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        name = repr(os.fspath(self._source))
        try:
            yield
        except OSError as cause:
            raise Error(f"{name}: cannot read it ({cause}); check the path") from cause
        except Error as cause:
            raise Error(f"{name}: {cause}") from cause.__cause__


class StoredTemplate(ExtensibleTemplate):
    """For `compile` alone, which adds nothing to a model and trains none of its weights."""

    added = ()

    def __init__(self, files: ModelFiles, shapes: object) -> None:
        self.files, self.digest = files, files.digest
        self.inputs = narrowed_inputs(files.inputs, shapes)

    def instance(self, shapes: Mapping[NodeId, Shape], region: Region = WHOLE) -> Instance:
        return self._parsed().instance(shapes, region)

    def extended(self, primitives: Sequence[Primitive]) -> Template:
        return self._parsed().extended(primitives) if primitives else self

    def uses(self, id: NodeId) -> bool:
        return self._parsed().uses(id)

    def _parsed(self) -> ExtensibleTemplate:
        from cldnn.onnx.template import ModelTemplate

        return ModelTemplate(self.files.model(), self.inputs, ())


@memoised
def _onnx_identity() -> object:
    """Its operators' definitions decide what a model means. Asking for its version would import it."""
    spec = find_spec("onnx")
    return spec and spec.origin and (spec.origin, Path(spec.origin).stat().st_mtime_ns)
