"""Random ONNX models. A node stays only if ONNX Runtime runs it, to finite values."""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as failures

from support import normal
from support.onnx_models import by_onnx_runtime
from support.random_graphs import Draws

_MOST_VALUES = 20_000
_ATTEMPTS = 200
REFUSALS = (
    failures.Fail,
    failures.InvalidGraph,
    failures.InvalidArgument,
    failures.NotImplemented,
    failures.RuntimeException,
)
_UNARY = (
    "Relu Sigmoid Tanh Neg Abs Erf Softplus Softsign Selu Elu HardSigmoid HardSwish LeakyRelu Gelu Identity"
)
_REDUCTIONS = "Sum Mean Max Min L1 L2 SumSquare LogSumExp"


class RandomModel(Draws):
    def __init__(self, random, length):
        super().__init__(random)
        self.opset = self.pick([9, 11, 12, 13, 14, 17, 18, 19, 21, 22])
        self.inputs = {"x": normal(self.rng, *self.shape())}
        self.values, self.nodes, self.weights = dict(self.inputs), [], []
        self.dimensions = self.declared(self.inputs["x"].shape)
        for _ in range(_ATTEMPTS):
            if len(self.values) <= length:
                self.grow()
        read = {name for node in self.nodes for name in node.input}
        self.model = self.with_outputs(
            [name for name in self.values if name not in read or self.chance(0.15)]
        )

    def __repr__(self):
        return (
            onnx.printer.to_text(self.model.graph)[-4000:]
            + f" at opset {self.opset} on {self.inputs['x'].shape}"
        )

    def declared(self, shape):
        return [f"size{n}" if self.chance(0.3) else size for n, size in enumerate(shape)]

    def value_of(self, name, inputs):
        """It is empty if ONNX Runtime refuses."""
        try:
            return by_onnx_runtime(self.with_outputs([name]), inputs)[name]
        except REFUSALS:
            return np.empty(0)

    def keeps(self, name, value):
        return 0 < value.size <= _MOST_VALUES and value.ndim <= 5 and np.abs(value).max() < 1e4

    def with_outputs(self, names):
        input = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.dimensions)
        outputs = [helper.make_empty_tensor_value_info(name) for name in names]
        graph = helper.make_graph(self.nodes, "random", [input], outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)

    def grow(self):
        x = self.pick(self.values) if self.chance(0.3) else list(self.values)[-1]
        by_least_rank = {
            0: "unary unary binary binary where clip whole reshape unsqueeze expand quantised",
            1: "softmax concat slice split pad gather reduce ranking transpose matmul cumulative tile norm",
            2: "gemm flatten batch_norm matmul triangle",
            3: "conv conv conv conv_transpose pool pool resize instance_norm",
        }
        shape, sizes = self.values[x].shape, (len(self.nodes), len(self.weights))
        makers = [
            name for rank, names in by_least_rank.items() if len(shape) >= rank for name in names.split()
        ]
        name = getattr(self, self.pick(makers))(x, shape)
        if self.keeps(name, value := self.value_of(name, self.inputs)):
            self.values[name] = value
        else:
            del self.nodes[sizes[0] :], self.weights[sizes[1] :]

    def node(self, operator, *inputs, outputs=1, **attributes):
        """An input is a name, or a constant. Returns the name of one output."""
        names = [f"t{len(self.nodes)}.{n}" for n in range(outputs)]
        inputs = [input if isinstance(input, str) else self.constant(input) for input in inputs]
        self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
        return self.pick(names)

    def constant(self, values):
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def with_list(self, operator, x, name, values, since, **attributes):
        """For a list that moved from an attribute to an input."""
        if self.opset < since:
            return self.node(operator, x, **{name: values}, **attributes)
        return self.node(operator, x, values, **attributes)

    def partner(self, shape):
        earlier = [name for name, value in self.values.items() if value.shape == tuple(shape)]
        return self.pick(earlier) if earlier and self.chance(0.6) else normal(self.rng, *shape)

    def axis(self, shape):
        return self.between(-len(shape) if self.opset >= 11 else 0, len(shape) - 1)

    def unary(self, x, shape):
        return self.node(self.pick(_UNARY.split()), x)

    def binary(self, x, shape):
        other = [1 if self.chance(0.3) else size for size in shape][self.between(0, len(shape)) :]
        operator = self.pick(["Add", "Sub", "Mul", "Max", "Min", "Mean", "Sum"])
        return self.node(operator, *self.shuffled([x, self.partner(self.pick([shape, other]))]))

    def where(self, x, shape):
        condition = self.node(self.pick(["Less", "Greater"]), x, normal(self.rng, *shape[-1:]))
        return self.node("Where", condition, x, self.partner(shape))

    def clip(self, x, shape):
        return self.node("Clip", x, min=-0.5, max=0.75) if self.opset < 11 else self.node("Clip", x, "", 0.75)

    def whole(self, x, shape):
        to = self.pick([onnx.TensorProto.INT32, onnx.TensorProto.INT64])
        numbers = self.node("Cast", self.node("Mul", x, 7.3), to=to)
        other = np.asarray(self.pick([-3, 2, 5]), helper.tensor_dtype_to_np_dtype(to))
        return self.node("Cast", self.node(self.pick(["Div", "Mod", "Mul", "Sub"]), numbers, other), to=1)

    def quantised(self, x, shape):
        steps = self.rng.uniform(0.02, 0.06), self.pick([np.uint8, np.int8])(self.between(0, 100))
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, *steps), *steps)

    def reshape(self, x, shape):
        if shape and self.chance(0.3):
            first = self.node("Gather", self.node("Shape", x), [self.axis(shape)])
            return self.node("Reshape", x, self.node("Concat", first, [-1], axis=0))
        return self.node("Reshape", x, self.pick([[-1], [0, -1], [1, *shape], [*shape[::-1], 1], [2, -1, 1]]))

    def flatten(self, x, shape):
        return self.node("Flatten", x, axis=self.between(0, len(shape)))

    def unsqueeze(self, x, shape):
        if 1 in shape and self.chance(0.5):
            return self.with_list("Squeeze", x, "axes", [shape.index(1)], since=13)
        return self.with_list("Unsqueeze", x, "axes", [self.axis((*shape, 1))], since=13)

    def expand(self, x, shape):
        return self.node(
            "Expand", x, [self.between(1, 2), *(self.between(1, 3) if n == 1 else 1 for n in shape)]
        )

    def tile(self, x, shape):
        return self.node("Tile", x, self.between(1, 2, len(shape)))

    def transpose(self, x, shape):
        return self.node("Transpose", x, perm=self.shuffled(range(len(shape))))

    def softmax(self, x, shape):
        axis = {"axis": self.axis(shape)} if self.chance(0.7) else {}
        return self.node(self.pick(["Softmax", "LogSoftmax"]), x, **axis)

    def concat(self, x, shape):
        return self.node("Concat", *self.shuffled([x, self.partner(shape)]), axis=self.axis(shape))

    def slice(self, x, shape):
        axis = self.axis(shape)
        start, end = self.between(-shape[axis] - 2, shape[axis] + 2, 2)
        if self.opset < 10:
            return self.node("Slice", x, starts=[start], ends=[end], axes=[axis])
        return self.node("Slice", x, [start], [end], [axis], [self.pick([1, 1, 2, -1, -2])])

    def split(self, x, shape):
        axis = self.axis(shape)
        first = self.between(0, shape[axis])
        return self.with_list(
            "Split", x, "split", [first, shape[axis] - first], since=13, axis=axis, outputs=2
        )

    def pad(self, x, shape):
        mode = self.pick(["constant", "edge", "reflect"])
        pads = [self.between(-(mode == "constant"), min(2, size - 1)) for size in shape * 2]
        return self.with_list("Pad", x, "pads", pads, since=11, mode=mode)

    def gather(self, x, shape):
        axis = self.axis(shape)
        operator, sizes = self.pick([("Gather", ()), ("Gather", (2, 3)), ("GatherElements", shape)])
        return self.node(operator, x, self.rng.integers(-shape[axis], shape[axis], sizes), axis=axis)

    def reduce(self, x, shape):
        axes, kind = (
            self.shuffled(range(len(shape)))[: self.between(1, len(shape))],
            self.pick(_REDUCTIONS.split()),
        )
        since = 13 if kind == "Sum" else 18
        return self.with_list(f"Reduce{kind}", x, "axes", axes, since, keepdims=self.between(0, 1))

    def ranking(self, x, shape):
        axis = self.axis(shape)
        if self.chance(0.5):
            return self.node("Cast", self.node(self.pick(["ArgMax", "ArgMin"]), x, axis=axis), to=1)
        count = self.between(1, min(shape[axis], 4))
        return self.node("Cast", self.node("TopK", x, [count], axis=axis, outputs=2), to=1)

    def cumulative(self, x, shape):
        axis = self.pick([axis for axis, size in enumerate(shape) if size < 100] or [len(shape)])
        return self.node("CumSum", x, axis, exclusive=self.between(0, 1), reverse=self.between(0, 1))

    def triangle(self, x, shape):
        return self.node("Trilu", x, self.between(-2, 2), upper=self.between(0, 1))

    def norm(self, x, shape):
        if self.opset < 17:  # ONNX Runtime has one of its own there, which is not ONNX.
            return self.node("LpNormalization", self.node("Add", x, 0.1), axis=self.axis(shape))
        axis = self.axis(shape)
        return self.node("LayerNormalization", x, normal(self.rng, *shape[axis:]), axis=axis, epsilon=1e-2)

    def batch_norm(self, x, shape):
        return self.node(
            "BatchNormalization", x, *normal(self.rng, 3, shape[1]), self.rng.uniform(0.5, 2, shape[1])
        )

    def instance_norm(self, x, shape):
        return self.node("InstanceNormalization", x, *normal(self.rng, 2, shape[1]), epsilon=1e-2)

    def matmul(self, x, shape):
        other = self.pick([shape[-1:], (shape[-1], self.between(1, 20)), (*shape[:-2], shape[-1], 3)])
        return self.node("MatMul", x, normal(self.rng, *other) / shape[-1] ** 0.5)

    def gemm(self, x, shape):
        flip_a, flip_b, columns = *self.between(0, 1, 2), self.between(1, 20)
        b = normal(self.rng, shape[1 - flip_a], columns) / shape[1 - flip_a] ** 0.5
        c = normal(self.rng, *self.pick([(), (columns,), (shape[flip_a], 1)]))
        return self.node(
            "Gemm", x, b.T if flip_b else b, c, transA=flip_a, transB=flip_b, alpha=0.5, beta=2.0
        )

    def window(self, axes):
        """Where strides exceed the window or there is a dilation, ONNX Runtime's SAME departs from ONNX's."""
        size = self.between(1, 3, axes)
        if self.chance(0.3):
            padding = self.pick(["VALID", "SAME_UPPER", "SAME_LOWER"])
            return size, {"strides": [self.between(1, n) for n in size], "auto_pad": padding}
        return size, {"strides": self.between(1, 3, axes), "pads": [self.between(0, n - 1) for n in size * 2]}

    def conv(self, x, shape):
        (size, attributes), groups = self.window(len(shape) - 2), self.pick([1, 1, shape[1]])
        if "pads" in attributes:
            attributes["dilations"] = self.between(1, 2, len(size))
        filters, each = groups * self.pick([1, 2, 32 if groups == 1 else 1]), (shape[1] // groups, *size)
        weights = normal(self.rng, filters, *each) / math.prod(each) ** 0.5
        return self.node("Conv", x, weights, normal(self.rng, filters), group=groups, **attributes)

    def conv_transpose(self, x, shape):
        size, attributes = self.window(len(shape) - 2)
        if "pads" in attributes:
            attributes["output_padding"] = [self.between(0, n - 1) for n in attributes["strides"]]
        weights = normal(self.rng, shape[1], self.between(1, 5), *size) / shape[1] ** 0.5
        return self.node("ConvTranspose", x, weights, **attributes)

    def pool(self, x, shape):
        if self.chance(0.2):
            return self.node(self.pick(["GlobalAveragePool", "GlobalMaxPool"]), x)
        size, attributes = self.window(len(shape) - 2)
        size = [min(n, length) for n, length in zip(size, shape[2:], strict=True)]
        attributes["strides"] = [min(pair) for pair in zip(attributes["strides"], size, strict=True)]
        if "pads" in attributes and self.opset >= 19:
            attributes["ceil_mode"] = self.between(0, 1)
        if self.chance(0.5):
            return self.node("MaxPool", x, kernel_shape=size, **attributes)
        return self.node(
            "AveragePool", x, kernel_shape=size, count_include_pad=self.between(0, 1), **attributes
        )

    def resize(self, x, shape):
        sizes = [*shape[:2], *self.between(2, 9, len(shape) - 2)]
        alignment = self.pick(["half_pixel", "asymmetric", "align_corners"])
        return self.node("Resize", x, "", "", sizes, mode="linear", coordinate_transformation_mode=alignment)


class NamedModel(RandomModel):
    """A node stays only if it also runs on `larger`. Some nodes compute with shapes, as exporters' do."""

    def shape(self):
        return [size + (size == 1 and self.chance(0.7)) for size in super().shape() or [3]]

    def declared(self, shape):
        first = self.between(0, len(shape) - 1)
        is_named = [n == first or self.chance(0.15 if n == 1 else 0.6) for n in range(len(shape))]
        self.dimensions = [f"size{n}" if is_named[n] else size for n, size in enumerate(shape)]
        self.larger = self.resized(lambda size: size + self.between(1, 4))
        return self.dimensions

    def resized(self, change):
        pairs = zip(self.dimensions, self.inputs["x"].shape, strict=True)
        return {"x": normal(self.rng, *(size if name == size else change(size) for name, size in pairs))}

    def other_inputs(self):
        """Larger ones, smaller ones, ones, and empty ones."""
        changes = lambda size: self.between(1, size), lambda _: 1, lambda _: self.pick([0, 0, 2])
        return [self.inputs, self.larger, *self.shuffled([*map(self.resized, changes)])]

    def keeps(self, name, value):
        return super().keeps(name, value) and super().keeps(name, self.value_of(name, self.larger))

    def size_of(self, x, axis):
        return self.node("Gather", self.node("Shape", x), [axis])

    def unary(self, x, shape):
        if not shape or self.chance(0.4):
            return super().unary(x, shape)
        axis = self.between(0, len(shape) - 1)
        size = self.size_of(x, axis)
        match self.between(0, 4):
            case 0:
                return self.node("Div", x, self.node("Sqrt", self.node("Cast", size, to=1)))
            case 1:
                count = self.node("Gather", self.node("Shape", x), len(shape) - 1)
                return self.node("Add", x, self.node("Cast", self.node("Range", 0, count, 1), to=1))
            case 2:
                half = self.node("Div", size, [2])
                return self.node("Slice", x, *self.pick([([0], half), (half, size)]), [axis])
            case 3:
                zeros = self.node("ConstantOfShape", self.node("Shape", x))
                return self.node("Concat", zeros, x, axis=axis)
        mean = self.with_list("ReduceMean", x, "axes", [axis], since=18)
        return self.node("Expand", mean, self.node("Shape", x))
