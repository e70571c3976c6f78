"""The layers of YOLO's second and third versions."""

from dataclasses import dataclass
from functools import partial

from cldnn.primitives.composites.axes import along
from cldnn.primitives.composites.composite import Composite
from cldnn.primitives.composites.slicing import Crop
from cldnn.primitives.core.arguments import flag, integer
from cldnn.primitives.core.builder import Builder
from cldnn.primitives.core.primitive import NodeId
from cldnn.primitives.expr.expression import Coordinate, Read, at, call, select
from cldnn.primitives.ops.movement import Permute, Reshape
from cldnn.primitives.ops.softmax import Softmax

_BOX_FIELDS = 5


@dataclass(frozen=True)
class RegionYolo(Composite):
    """Each anchor's features are x, y, width, height, objectness and the classes.

    The sizes pass through, the classes get a softmax if asked, and the rest the logistic function.
    """

    input: NodeId
    classes: int
    softmax: bool = True

    def normalise(self) -> None:
        self._coerce("classes", partial(integer, least=1))
        self._coerce("softmax", flag)

    def build(self, g: Builder) -> NodeId:
        shape, fields = g[self.input].shape, _BOX_FIELDS + self.classes
        self.require(
            len(shape) == 4 and shape[1] % fields == 0,
            f"the input has shape {shape}; give (batch, anchors * {fields}, y, x)",
        )
        anchors, field = g.add(Reshape, self.input, (-1, fields, *shape[2:])), Coordinate(1)
        value = select(call("eq", field // 2, 1), Read(anchors), call("logistic", Read(anchors)))
        if self.softmax:
            shares = g.add(Softmax, g.add(Crop, anchors, [_BOX_FIELDS], [fields], [1]))
            value = select(
                call("lt", field, _BOX_FIELDS), value, at(shares, along(4, 1, field - _BOX_FIELDS))
            )
        return g.add(Reshape, g.formula(value, like=anchors), shape)


@dataclass(frozen=True)
class ReorgYolo(Composite):
    """Trades space for features, `(b, f * stride ** 2, y / stride, x / stride)`, in Darknet's own order."""

    input: NodeId
    stride: int = 2

    def normalise(self) -> None:
        self._coerce("stride", partial(integer, least=1))

    def build(self, g: Builder) -> NodeId:
        shape, stride = g[self.input].shape, self.stride
        self.require(
            len(shape) == 4 and not (shape[1] % stride**2 or shape[2] % stride or shape[3] % stride),
            f"the input is {shape}; give features in multiples of {stride**2}, and y and x of {stride}",
        )
        batch, _, height, width = shape
        blocks = g.add(Reshape, self.input, (batch, -1, height, stride, width, stride))
        moved = g.add(Permute, blocks, (0, 3, 5, 1, 2, 4))
        return g.add(Reshape, moved, (batch, -1, height // stride, width // stride))
