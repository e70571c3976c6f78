"""Makes a tensor that is on the device fit an input, without a trip through the host."""

import numpy as np

from cldnn.frontend.hand_built import HandBuilt
from cldnn.jit.case import Case
from cldnn.jit.generalising import Origin
from cldnn.jit.shape_cache import ShapeCache
from cldnn.jit.specialiser import Specialiser
from cldnn.options import BuildOptions
from cldnn.primitives.core.dtypes import ALL_FLOATS, DType
from cldnn.primitives.core.layout import Format, Layout
from cldnn.primitives.core.sources import InputLayout
from cldnn.runtime.memory import DeviceTensor
from cldnn.runtime.state import State

_KEPT_EXECUTABLES = 4


class Converter:
    def __init__(self, specialiser: Specialiser, state: State) -> None:
        """For the inputs of the specialiser's template."""
        self._backend, self._state, template = specialiser.backend, state, specialiser.template
        self._options = BuildOptions(profiling=specialiser.options.profiling)
        self._queue = self._backend.queue(self._options.profiling)
        self._declared = template.inputs
        self._formats = {x.id: x.layout.format for x in template.added if isinstance(x, InputLayout)}
        self._caches: dict[tuple[Layout, DType, Format], ShapeCache] = {}

    def fitted(self, id: str, tensor: DeviceTensor) -> DeviceTensor | None:
        """None if only the host can do it: from another queue, or where it has to check for lost values."""
        layout = tensor.layout
        if id not in self._declared or tensor.memory.queue is not self._queue or not layout.size:
            return None
        dtype, format = self._declared[id].dtype, self._formats.get(id, Format.bfyx)
        if dtype == layout.dtype and (
            format == layout.format or Layout(dtype, format, layout.shape).strides == layout.strides
        ):
            return tensor
        if not ({layout.dtype, dtype} <= {*ALL_FLOATS} or np.can_cast(layout.dtype.numpy, dtype.numpy)):
            return None
        names = tuple(f"axis {axis}" for axis in range(layout.rank))
        cache = self._cache(Layout(layout.dtype, layout.format, names), dtype, format)
        loaded = cache.loaded_for(Case.of({"x": layout.shape}), lambda: [Origin(x, False) for x in names])
        loaded.executor.borrow_input("x", tensor)
        loaded.executor.execute()
        return loaded.executor.kept(loaded.executable.outputs["y"])

    def _cache(self, source: Layout, dtype: DType, format: Format) -> ShapeCache:
        if (key := (source, dtype, format)) not in self._caches:
            from cldnn.primitives import Reorder

            template = HandBuilt([InputLayout("x", source), Reorder("y", "x", format, dtype)])
            specialiser = Specialiser(self._backend, template, self._options)
            self._caches[key] = ShapeCache(specialiser, self._state, _KEPT_EXECUTABLES)
        return self._caches[key]
