"""The graphs of a language model. As regions of one template, they share their weights and the KV cache."""

from collections.abc import Mapping
from enum import IntEnum

from cldnn.frontend.template import WHOLE, Instance, Region, Template
from cldnn.llm.parameters import Parameters
from cldnn.primitives.core.dtypes import DType
from cldnn.primitives.core.layout import Layout, Shape
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sources import Filled, InputLayout
from cldnn.storage import cache

IDS, RESULT = "ids", "result"
TOKEN, POSITION = "token", "position"
VARIABLES = {
    variable.id: variable
    for variable in (
        *(Filled(id, 0, (1,), DType.i32) for id in (TOKEN, POSITION, "seed", "top_k")),
        *(Filled(id, 0, (1,)) for id in ("temperature", "top_p")),
    )
}


class Task(IntEnum):
    """Each adds its tokens to the KV cache at `POSITION`, and advances that."""

    prompt = 0
    """Reads `IDS`, and draws the token that follows into `TOKEN`."""
    step = 1
    """The same, from `TOKEN`. It has no input, so it can be enqueued before the host has seen that."""
    logits = 2
    """Gives those of all `IDS`."""


class DecoderTemplate(Template):
    def __init__(self, parameters: Parameters, context: int, cache_dtype: DType) -> None:
        self._parameters, self._context, self._cache_dtype = parameters, context, cache_dtype
        self.inputs = {}
        self.digest = cache.key_of(parameters.key, context, cache_dtype)

    def instance(self, shapes: Mapping[NodeId, Shape], region: Region = WHOLE) -> Instance:
        # A start that finds its executables in the cache needs none of these.
        from cldnn import primitives as p
        from cldnn.llm.decoder import Decoder
        from cldnn.primitives.core.builder import Builder
        from cldnn.primitives.core.sources import SETTINGS
        from cldnn.primitives.expr.expression import Read

        [task], g = region.place, Builder(expands=False)
        for variable in VARIABLES.values():
            g.insert(variable)
        ids = TOKEN if task == Task.step else g.insert(InputLayout(IDS, Layout("i32", "bfyx", shapes[IDS])))
        decoder = Decoder(g, self._parameters, POSITION, self._context, self._cache_dtype)
        hidden, [count] = decoder.hidden_states(ids), g[ids].shape
        if task == Task.logits:
            g.insert(p.Reorder(RESULT, decoder.logits(hidden), dtype="f32"))
            g.assign({POSITION: Read(POSITION) + count})
        else:
            logits = decoder.logits(g.add(p.Crop, hidden, [count - 1], [count]))
            # The draw depends on its own place alone, however the tokens before it were split into runs.
            place = POSITION if task == Task.step else g.formula(Read(POSITION) + (count - 1), like=POSITION)
            g.insert(p.Sample(RESULT, logits, "seed", place, "temperature", "top_k", "top_p"))
            g.assign({POSITION: Read(POSITION) + count, TOKEN: Read(RESULT)})
        return Instance([x for id, x in g.primitives.items() if id not in SETTINGS], [RESULT])
