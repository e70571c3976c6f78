"""Rotary position embedding (RoPE)."""

from dataclasses import dataclass

from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.composites.position import read_position
from cldnn.primitives.core.arguments import flag
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.dtypes import FLOATS
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.core.sizes import same, same_shape
from cldnn.primitives.expr.expression import Expr, Read, at, coordinates
from cldnn.primitives.ops.movement import Reshape


@dataclass(frozen=True)
class RotaryEmbedding(Composite):
    """Rotates pairs of values in `(batch, heads, tokens, size)` by angles that depend on the token's place.

    `cos` and `sin` are tables `(positions, size / 2)`, of which row `position + token` is used. A row that is
    outside them reads as zeros.
    """

    input: NodeId
    cos: NodeId
    sin: NodeId
    position: NodeId | None = None
    """One integer, read on the device: the place of the first token."""
    interleaved: bool = False
    """Whether a pair is two neighbours, as in GPT-J. Otherwise it is half a head apart, as in Llama."""

    input_fields = ("input", "cos", "sin", "position")

    def normalise(self) -> None:
        self._coerce("interleaved", flag)

    def build(self, g: Builder) -> NodeId:
        self._check(g)
        *leading, size = shape = g[self.input].shape
        # With an axis for the two sides of a pair, every index is affine.
        pairs = g.add(
            Reshape, self.input, (*leading, *((size // 2, 2) if self.interleaved else (2, size // 2)))
        )
        place = coordinates(5)
        row = place[2] if self.position is None else place[2] + read_position(g, self.position)
        cos, sin = (at(table, (row, place[3 if self.interleaved else 4])) for table in (self.cos, self.sin))
        return g.add(Reshape, rotated_pairs(g, pairs, cos, sin, self.interleaved), shape)

    def _check(self, g: Builder) -> None:
        shape, cos, sin = (g[id].shape for id in (self.input, self.cos, self.sin))
        for id in (self.input, self.cos, self.sin):
            self.require(g[id].dtype in FLOATS, f"{id!r} is {g[id].dtype}; convert it to f32, f16 or bf16")
        self.require(
            len(shape) == 4 and same(shape[3] % 2, 0),
            f"the input has shape {shape}; give (batch, heads, tokens, size), with an even size",
        )
        self.require(
            len(cos) == 2 and same_shape(cos, sin) and same(2 * cos[1], shape[3]),
            f"cos has shape {cos} and sin {sin}; give both as (positions, {shape[3] // 2})",
        )
        self.require(
            self.position is not None or shape[2] <= cos[0],
            f"the tables have {cos[0]} rows for {shape[2]} tokens; give a row for each token",
        )


def rotated_pairs(g: Builder, pairs: NodeId, cos: Expr, sin: Expr, interleaved: bool) -> NodeId:
    """`pairs` has five axes. A pair lies along the last if `interleaved`, or else along the fourth."""
    place, side = coordinates(5), 4 if interleaved else 3
    partner = at(pairs, (1 - x if axis == side else x for axis, x in enumerate(place)))
    return g.formula(Read(pairs) * cos + partner * (sin * (2 * place[side] - 1)), like=pairs)
