"""Random graphs: ragged and size-1 shapes, fan-out, shared weights, mixed formats and dtypes, quantisation.

`WildGraph` has the values that real models have, `LargeGraph` their sizes, and `NamedGraph` named sizes.
Each is drawn from a `random.Random`, which may be Hypothesis's own.
"""

import math
from typing import ClassVar

import numpy as np

import cldnn
from cldnn import primitives as p
from cldnn.primitives.core.dtypes import dtype_of
from cldnn.primitives.core.shape_env import ShapeEnv
from cldnn.primitives.core.sizes import Size, actual, is_symbolic, substituted
from support import normal

_SIZES = (1, 1, 2, 3, 4, 5, 8, 17)
_WIDE_FEATURES = (8, 16, 32, 33, 48)
_MOST_VALUES = 40_000
_ATTEMPTS = 200
_FUNCTIONS = (
    "none",
    "relu",
    "tanh",
    "abs",
    "hard_swish",
    "negative",
    "gelu",
    "silu",
    "logistic",
    "elu",
    "mish",
)


class Draws:
    def __init__(self, random):
        self.random = random
        self.rng = np.random.default_rng(random.getrandbits(32))

    def pick(self, options):
        return self.random.choice(list(options))

    def chance(self, probability):
        return self.random.randrange(100) >= 100 * (1 - probability)

    def between(self, low, high, count=None):
        """Both ends included."""
        return (
            self.random.randint(low, high)
            if count is None
            else [self.between(low, high) for _ in range(count)]
        )

    def shuffled(self, items):
        return self.random.sample(list(items), len(items))

    def shape(self):
        if self.chance(0.25):  # Large enough for the fast paths.
            return [self.between(1, 2), self.pick(_WIDE_FEATURES), *self.between(3, 14, 2)]
        shape = [self.pick(_SIZES) for _ in range(self.pick([0, 1, 2, 2, 3, 4, 4, 4, 5]))]
        return shape if math.prod(shape) <= _MOST_VALUES else shape[:3]


class RandomGraph(Draws):
    most_values, sizes = _MOST_VALUES, _SIZES
    by_least_rank: ClassVar = {
        0: "activation activation eltwise eltwise eltwise reshape permute reorder choice",
        1: "softmax concatenation crop border gather contract layer_norm cumulative tile "
        "top_k scatter embedding written_norm masked_softmax",
        2: "batch_norm scale fully_connected fully_connected gemm gemm",
        3: "convolution " * 7 + "pooling pooling separable deconvolution resize group_norm",
        4: "attention attention attention",
    }

    def __init__(self, random, length, dtypes=("f32",), quantises=False, trains=False):
        super().__init__(random)
        self.dtypes, self.quantises = dtypes, quantises
        self.kinds = ("mutable",) * 4 + ("data",) if trains else ("data",) * 4 + ("mutable", "input")
        self.primitives, self.inputs, self.layouts = [], {}, {}
        self.computed = [self.source(self.shape(), kinds=["input"])]
        for _ in range(_ATTEMPTS):
            if len(self.computed) <= length:
                self.grow()
        read = {id for primitive in self.primitives for id in primitive.dependencies}
        self.outputs = [id for id in self.computed if id not in read or self.chance(0.15)]
        self.topology = cldnn.Topology(*self.shuffled(self.primitives))

    def __repr__(self):
        return "\n".join(f"{x!r} -> {self.layouts[x.id]}" for x in self.primitives) + f"\n{self.outputs}"

    def grow(self):
        x = self.pick(self.computed) if self.chance(0.3) else self.computed[-1]
        layout = self.layouts[x]
        makers = [
            name
            for rank, names in self.by_least_rank.items()
            if layout.rank >= rank
            for name in names.split()
        ]
        if self.quantises and not layout.quantization:
            makers += ["quantised"] * len(makers)
        id, before = f"n{len(self.computed)}", len(self.primitives)
        try:
            self.add(getattr(self, self.pick(makers))(id, x, layout.shape))
            is_sound = not cldnn.validate(cldnn.Topology(*self.primitives))
        except cldnn.Error:
            is_sound = False
        if is_sound and actual(self.layouts[id].size) <= self.most_values and self.layouts[id].rank <= 5:
            self.computed.append(id)
        else:
            for unused in self.primitives[before:]:
                self.inputs.pop(unused.id, None)
            del self.primitives[before:]

    def add(self, primitive):
        self.layouts[primitive.id] = primitive.output_layout(*map(self.layouts.get, primitive.input_ids))
        self.primitives.append(primitive)
        return primitive.id

    def source(self, shape, like=None, gain=1, positive=False, kinds=None):
        """Half of the time, one that another node has too."""
        id, kind = f"s{len(self.primitives)}", self.pick(kinds or self.kinds)
        dtype = self.layouts[like].dtype if like else cldnn.DType(self.pick(self.dtypes))
        dtype = dtype if dtype in ("f32", "f16") else cldnn.DType.f32
        wanted = tuple(shape), dtype
        earlier = (x.id for x in self.primitives if isinstance(x, p.Data | p.MutableData))
        alike = [id for id in earlier if (self.layouts[id].shape, self.layouts[id].dtype) == wanted]
        if alike and not (positive or kinds) and self.chance(0.5):
            return self.pick(alike)
        return self.holding(id, kind, self.values(shape, dtype, gain, positive))

    def values(self, shape, dtype, gain, positive):
        values = normal(self.rng, *shape) * gain
        return np.asarray(np.abs(values) + 0.5 if positive else values, dtype.numpy)

    def holding(self, id, kind, array):
        if kind == "input":
            self.inputs[id] = array
            layout = cldnn.Layout(dtype_of(array), self.pick(cldnn.Format), array.shape)
            return self.add(p.InputLayout(id, layout))
        return self.add((p.Data if kind == "data" else p.MutableData)(id, array))

    def indices(self, id, size, shape):
        return self.holding(id, self.pick(["data", "input"]), self.rng.integers(-size, size, shape))

    def mask(self, id, shape):
        """True where a token counts. Each row is padded on the left."""
        return self.holding(id, "input", np.arange(shape[-1]) >= self.rng.integers(0, 3, (*shape[:-1], 1)))

    def weights(self, shape, x):
        gain = actual(math.prod(shape[1:])) ** -0.5
        if not self.layouts[x].quantization:
            return self.source(shape, x, gain)
        dtype, zero_point = self.pick([("i8", 0), ("i8", 0), ("u8", 128), ("u8", 101)])
        scales = gain / 40 * self.rng.uniform(0.7, 1.3, shape[0] if self.chance(0.5) else None)
        steps = cldnn.Quantization(scales, zero_point)
        stored = steps.quantize(normal(self.rng, *shape) * gain, dtype)
        return self.add(p.Data(f"s{len(self.primitives)}", stored, steps))

    def steps(self):
        return cldnn.Quantization(self.rng.uniform(0.02, 0.06), self.between(0, 120))

    def requantising(self, x):
        return (
            {"output_quantization": self.steps()} if self.layouts[x].quantization and self.chance(0.7) else {}
        )

    def partner(self, x, shape):
        """Where there is one, usually an earlier node of this shape."""
        earlier = [id for id in self.computed if self.layouts[id].shape == tuple(shape)]
        return self.pick(earlier) if earlier and self.chance(0.7) else self.source(shape, x)

    def optional_vector(self, x, size):
        return self.source([size], x) if self.chance(0.6) else None

    def axis(self, shape):
        return self.between(-len(shape), len(shape) - 1)

    def quantised(self, id, x, shape):
        return p.Reorder(id, x, dtype=self.pick(["u8", "u8", "i8", "i16"]), output_quantization=self.steps())

    def activation(self, id, x, shape):
        if len(shape) >= 2 and self.chance(0.2):
            return p.Activation(id, x, "leaky_relu", self.source(shape[1:2], x))
        return p.Activation(id, x, self.pick(_FUNCTIONS), **self.requantising(x))

    def eltwise(self, id, x, shape):
        if self.chance(0.4):
            shape = [1 if self.chance(0.4) else size for size in shape][self.between(0, len(shape)) :]
        if self.chance(0.2):
            shape = [3, *shape] if self.chance(0.5) else [3 if size == 1 else size for size in shape]
        mode = self.pick(["sum", "sum", "sub", "prod", "max", "min"])
        return p.Eltwise(id, self.shuffled([x, self.partner(x, shape)]), mode, **self.requantising(x))

    def choice(self, id, x, shape):
        condition = self.add(p.Eltwise(f"{id}?", [x, self.source(shape[-1:], x)], self.pick(["lt", "ge"])))
        return p.Select(id, condition, x, self.partner(x, shape))

    def reshape(self, id, x, shape):
        shapes = [[-1], [1, *shape], [*shape[:1], -1], shape[::-1], [size for size in shape if size != 1]]
        return p.Reshape(id, x, self.pick([*shapes, [*shape[:-1], 2, -1]]))

    def permute(self, id, x, shape):
        return p.Permute(id, x, self.shuffled(range(len(shape))))

    def reorder(self, id, x, shape):
        return p.Reorder(id, x, self.pick([None, *cldnn.Format]), self.pick([None, *self.dtypes]))

    def softmax(self, id, x, shape):
        return p.Softmax(id, x, self.axis(shape))

    def concatenation(self, id, x, shape):
        axis = self.axis(shape) % len(shape)
        other = [*shape[:axis], self.pick([shape[axis], 1, 4]), *shape[axis + 1 :]]
        others = [self.partner(x, other) for _ in range(self.pick([0, 1, 1, 2]))]
        return p.Concatenation(id, self.shuffled([x, *others]), axis)

    def crop(self, id, x, shape):
        axis = self.axis(shape)
        start, end = self.between(-actual(shape[axis]), actual(shape[axis]), 2)
        return p.Crop(id, x, [start], [end], [axis], [self.pick([1, 1, 2, -1, -3])])

    def border(self, id, x, shape):
        padding = [self.between(-1, 3, 2) if self.chance(0.5) else (0, 0) for _ in shape]
        return p.Border(id, x, padding, self.pick(["constant", "edge", "reflect", "symmetric", "wrap"]), 0.5)

    def tile(self, id, x, shape):
        return p.Tile(id, x, self.between(1, 2, len(shape)))

    def gather(self, id, x, shape):
        axis = self.axis(shape)
        indices = self.rng.integers(-shape[axis], shape[axis], self.pick([(), (1,), (5,), (2, 3)]))
        return p.Gather(id, x, self.add(p.Data(f"{id} at", indices)), axis)

    def embedding(self, id, x, shape):
        rows = self.pick(self.sizes) * 7 + 1
        table, ids = self.source([rows, shape[-1]], x), self.indices(f"{id} ids", rows, shape[:-1])
        return p.Eltwise(id, [x, self.add(p.Gather(f"{id} rows", table, ids))], "sum")

    def scatter(self, id, x, shape):
        """Into a longer or a shorter tensor. With `overwrite`, one index for each slice."""
        axis, mode = self.axis(shape) % len(shape), self.pick(["overwrite", "add", "add", "max", "mean"])
        size, is_shared = self.pick(self.sizes) * 5, mode == "overwrite" or self.chance(0.5)
        target = self.source([*shape[:axis], size, *shape[axis + 1 :]], x)
        places = [1 if is_shared and each != axis else n for each, n in enumerate(shape)]
        return p.Scatter(id, target, self.indices(f"{id} at", size, places), x, axis, mode)

    def top_k(self, id, x, shape):
        axis = self.axis(shape)
        k = self.pick([1, min(5, shape[axis]), shape[axis], self.between(1, actual(shape[axis]))])
        return p.GatherElements(id, x, self.add(p.TopK(f"{id} at", x, k, axis, self.chance(0.7))), axis)

    def written_norm(self, id, x, shape):
        squares = self.add(p.Eltwise(f"{id} squares", [x, x], "prod"))
        mean = self.add(p.Contract(f"{id} mean", squares, "mean", [-1], True))
        shifted = self.add(p.Activation(f"{id} shifted", mean, "linear", 1.0, 1e-2))
        return p.Eltwise(id, [x, self.add(p.Activation(f"{id} factor", shifted, "rsqrt"))], "prod")

    def masked_softmax(self, id, x, shape):
        dtype = self.layouts[x].dtype
        keep = self.add(p.Cast(f"{id} keep", self.mask(f"{id} mask", shape[-1:]), dtype))
        lowest = float(np.finfo(np.float16 if dtype == "f16" else np.float32).min) / 2
        bias = self.add(p.Activation(f"{id} bias", keep, "linear", -lowest, lowest))
        return p.Softmax(id, self.add(p.Eltwise(f"{id} scores", [x, bias], "sum")), -1)

    def attention(self, id, x, shape):
        heads = self.pick([shape[1], self.groups(shape[1])])
        tokens = self.pick([shape[2], shape[2], self.pick(self.sizes)])
        key, value = (self.partner(x, [shape[0], heads, tokens, shape[3]]) for _ in range(2))
        mask = self.mask(f"{id} mask", [shape[0], 1, 1, tokens]) if self.chance(0.5) else None
        return p.Attention(id, x, key, value, mask, causal=self.chance(0.5))

    def contract(self, id, x, shape):
        axes = self.shuffled(range(len(shape)))[: self.between(1, len(shape))]
        mode = self.pick(["sum", "mean", "max", "min", "l1", "l2", "sum_square", "log_sum_exp"])
        return p.Contract(id, x, mode, axes, self.chance(0.5))

    def cumulative(self, id, x, shape):
        axis = self.pick([axis for axis, size in enumerate(shape) if size < 100] or [len(shape)])
        return p.Cumulative(id, x, "sum", axis, self.chance(0.5), self.chance(0.5))

    def layer_norm(self, id, x, shape):
        scale = self.optional_vector(x, shape[-1])
        return self.pick([p.LayerNorm, p.RmsNorm])(id, x, scale, epsilon=1e-2)

    def group_norm(self, id, x, shape):
        return p.GroupNorm(id, x, self.optional_vector(x, shape[1]), None, self.groups(shape[1]), 1e-2)

    def resize(self, id, x, shape):
        sizes = [*shape[:2], *self.between(1, 9, len(shape) - 2)]
        return p.Resize(id, x, sizes, self.pick(["nearest", "linear", "cubic"]))

    def batch_norm(self, id, x, shape):
        mean, variance = (self.source(shape[1:2], x, positive=True, kinds=["data", "mutable"]) for _ in "mv")
        vectors = [self.optional_vector(x, shape[1]) for _ in range(2)]
        return p.BatchNorm(id, x, mean, variance, *vectors, 1e-2, training=self.chance(0.3))

    def scale(self, id, x, shape):
        return p.Scale(id, x, self.source(shape[1:2], x), self.optional_vector(x, shape[1]))

    def fully_connected(self, id, x, shape):
        units = self.pick(self.sizes)
        weights = self.weights([units, math.prod(shape[1:])], x)
        return p.FullyConnected(id, x, weights, self.optional_vector(x, units), **self.requantising(x))

    def gemm(self, id, x, shape):
        if self.chance(0.25):
            return p.Gemm(id, x, x, *self.pick([(True, False), (False, True)]))
        transpose_x, transpose_other = self.chance(0.5), self.chance(0.5)
        depth = shape[-2 if transpose_x else -1]
        batch = [1 if self.chance(0.3) else size for size in shape[self.between(0, len(shape) - 2) : -2]]
        matrix = [depth, self.pick(self.sizes)][:: -1 if transpose_other else 1]
        other = self.source([*batch, *matrix], x, gain=actual(depth) ** -0.5)
        if self.chance(0.3):
            return p.Gemm(id, other, x, not transpose_other, not transpose_x)
        return p.Gemm(id, x, other, transpose_x, transpose_other)

    def groups(self, features):
        return self.pick([1, 1, features, self.pick(n for n in range(1, features + 1) if features % n == 0)])

    def window(self, axes):
        """A size, then a stride, padding and dilation."""
        if self.chance(0.3):
            return [3] * axes, 1, self.between(0, 2), 1
        padding = [self.between(0, 2, 2) for _ in range(axes)] if self.chance(0.7) else 0
        return self.between(1, 3, axes), self.between(1, 3, axes), padding, self.between(1, 2, axes)

    def convolution(self, id, x, shape, groups=None, filters=None):
        groups, (size, *sliding) = groups or self.groups(shape[1]), self.window(len(shape) - 2)
        filters = filters or groups * self.pick([1, 1, 2, 5, 16] if groups > 1 else [1, 5, *_WIDE_FEATURES])
        weights, bias = (
            self.weights([filters, shape[1] // groups, *size], x),
            self.optional_vector(x, filters),
        )
        return p.Convolution(id, x, weights, bias, *sliding, groups, **self.requantising(x))

    def separable(self, id, x, shape):
        windows = self.add(self.convolution(f"{id} windows", x, shape, shape[1], shape[1]))
        between = self.add(self.activation(f"{id} between", windows, self.layouts[windows].shape))
        return p.Convolution(
            id, between, self.weights([self.pick(_SIZES), shape[1], *[1] * (len(shape) - 2)], x)
        )

    def deconvolution(self, id, x, shape):
        groups, (size, *sliding) = self.groups(shape[1]), self.window(len(shape) - 2)
        filters = self.pick(_SIZES)
        weights = self.source([shape[1], filters, *size], x, (shape[1] / groups) ** -0.5)
        return p.Deconvolution(id, x, weights, self.optional_vector(x, filters * groups), *sliding, groups)

    def pooling(self, id, x, shape):
        mode, axes = self.pick(p.PoolingMode), len(shape) - 2
        if self.chance(0.25):
            return p.Pooling(id, x, mode)
        size, stride = self.between(1, 3, axes), self.between(1, 3, axes)
        return p.Pooling(
            id, x, mode, size, stride, [self.between(0, n - 1, 2) for n in size], self.chance(0.5)
        )


class TransformerGraph(RandomGraph):
    """Attention is rare in the others."""

    by_least_rank: ClassVar = {
        0: "activation eltwise permute",
        2: "gemm layer_norm written_norm masked_softmax embedding",
        4: "attention " * 6,
    }

    def shape(self):
        return [self.between(1, 2), self.between(1, 4), self.between(1, 70), self.pick([3, 8, 16, 20])]


class WildGraph(RandomGraph):
    """With rows of zeros, and outliers in the hundreds."""

    def values(self, shape, dtype, gain, positive):
        values = super().values(shape, dtype, gain, positive)
        if shape and not positive and self.chance(0.5):
            values[self.between(0, shape[0] - 1)] = 0
        if gain == 1 and not positive and self.chance(0.5):
            values.flat[self.rng.integers(0, values.size, 2)] = self.rng.uniform(100, 900, 2) * [1, -1]
        return values


class NamedGraph(RandomGraph):
    """It is drawn at `drawn_at`. What has a named size is an input, and what needs a number is left out."""

    def __init__(self, random, *arguments, **options):
        self.drawn_at = dict(zip("bhw", random.sample([2, 3, 4, 6, 7, 9, 12], 3), strict=True))
        self.makers = {}
        with ShapeEnv(self.drawn_at, self.drawn_at).active():
            super().__init__(random, *arguments, **options)

    def inputs_at(self, sizes):
        def made(id):
            return np.asarray(self.makers[id]([substituted(x, sizes) for x in self.layouts[id].shape]))

        return {id: made(id) if array is None else array for id, array in self.inputs.items()}

    def other_sizes(self):
        """Larger ones, smaller ones, ones, and one that is empty."""
        choices = [(2, 3, 5, 8, 13, 17), (1, 1, 2, 4, 16), (1,), (1, 2, 3)]
        *sizes, last = ({name: self.pick(among) for name in self.drawn_at} for among in choices)
        used = [x.name for x in self.layouts[self.computed[0]].shape if isinstance(x, Size)]
        return [self.drawn_at, *self.shuffled([*sizes, last | {self.pick(used): 0}])]

    def shape(self):
        shape = super().shape() or [1]
        first = self.between(0, len(shape) - 1)
        is_named = (axis == first or self.chance(0.15 if axis == 1 else 0.6) for axis in range(len(shape)))
        names = [*self.shuffled("bhw"), self.pick("bhw"), self.pick("bhw")]
        named = [names.pop(0) if chosen else size for chosen, size in zip(is_named, shape, strict=True)]
        return list(cldnn.Layout("f32", "bfyx", named).shape)

    def named_input(self, id, dtype, shape, maker):
        """An input's size is a name, so one that is computed is broadcast instead."""
        shape = [1 if isinstance(size, Size) and not size.name else size for size in shape]
        self.inputs[id], self.makers[id] = None, maker
        return self.add(p.InputLayout(id, cldnn.Layout(dtype, self.pick(cldnn.Format), shape)))

    def source(self, shape, like=None, gain=1, positive=False, kinds=None):
        if not is_symbolic(*shape):
            return super().source(shape, like, gain, positive, kinds)
        dtype = cldnn.DType("f16" if like and self.layouts[like].dtype == "f16" else "f32")
        id = f"s{len(self.primitives)}"
        return self.named_input(id, dtype, shape, lambda at: self.values(at, dtype, gain, positive))

    def indices(self, id, size, shape):
        if not is_symbolic(*shape):
            return super().indices(id, size, shape)
        return self.named_input(id, "i64", shape, lambda at: self.rng.integers(-size, size, at))

    def mask(self, id, shape):
        if not is_symbolic(*shape):
            return super().mask(id, shape)
        return self.named_input(id, "bool", shape, lambda at: np.arange(at[-1]) >= np.zeros(at) + at[-1] // 3)

    def gather(self, id, x, shape):
        indices = self.rng.integers(-2, 2, self.pick([(), (1,), (5,), (2, 3)]))
        return p.Gather(id, x, self.add(p.Data(f"{id} at", indices)), self.axis(shape))

    def groups(self, features):
        return 1 if is_symbolic(features) else super().groups(features)

    def deconvolution(self, id, x, shape):
        return super().deconvolution(id, x, (shape[0], int(shape[1]), *shape[2:]))


class LargeGraph(RandomGraph):
    """Too large to run in a test, so its arrays repeat one value and take no memory."""

    most_values, sizes = 2**28, (1, 3, 64, 80, 127, 576, 725, 1009, 2048, 4099, 32_000, 50_257)

    def shape(self):
        batch, tokens = self.pick([1, 1, 2, 7, 32]), self.pick([1, 77, 512, 725, 1500, 2053, 4096, 8191])
        heads, width = self.pick([1, 3, 12, 32]), self.pick([64, 384, 768, 1021, 4096])
        shapes = [
            [batch, tokens, width],
            [self.pick([1, 2]), heads, tokens, self.pick([16, 64, 64, 80, 128, 256])],
            [self.pick([1, 2]), heads, min(tokens, 2053), self.pick([32, 64, 128])],
            [batch, self.pick([3, 32, 67, 256]), *[self.pick([7, 56, 113, 224])] * 2],
            [batch, self.pick([1, 80]), self.pick([3000, 16_001])],
            [self.pick([1, 509]), self.pick([30_522, 50_257, 128_256])],
            [self.pick([100_003, 2**20])],
        ]
        return self.pick(shape for shape in shapes if math.prod(shape) <= self.most_values)

    def values(self, shape, dtype, gain, positive):
        return np.broadcast_to(np.asarray(0.5 * gain, dtype.numpy), shape)

    def holding(self, id, kind, array):
        if kind == "input" or array.size > 2**24:
            return super().holding(id, "input", array)
        stored = (p.Data if kind == "data" else p.MutableData)(id, np.zeros((), array.dtype))
        object.__setattr__(stored, "array", array)
        return self.add(stored)

    def indices(self, id, size, shape):
        if math.prod(shape) > 2**16:
            return self.holding(id, "input", np.broadcast_to(np.int64(0), shape))
        return super().indices(id, size, shape)

    def weights(self, shape, x):
        return self.source(shape, x) if math.prod(shape) > 2**20 else super().weights(shape, x)
