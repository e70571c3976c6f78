"""Seeded random graphs with fan-out, size-1 axes, ranks 0 to 5, and mixed formats."""

import math

import numpy as np

import cldnn
from cldnn import primitives as p
from support import input_like, normal

_SIZES = (1, 1, 2, 3, 4, 5, 8, 17)
_MOST_VALUES = 6000


class RandomGraph:
    """Only continuous functions appear, so that a rounding error stays small."""

    def __init__(self, seed, length, dtypes=("f32",)):
        self.rng = np.random.default_rng(seed)
        self.dtypes = dtypes
        self.primitives, self.inputs, self.values = [], {}, {}
        self.computed = [self.source(self.shape(self.pick([0, 1, 2, 2, 3, 4, 4, 4, 5])), kinds=["input"])]
        while len(self.computed) <= length:
            self.grow()
        read = {id for primitive in self.primitives for id in primitive.dependencies}
        self.outputs = [id for id in self.computed if id not in read or self.chance(0.15)]
        self.topology = cldnn.Topology(*self.primitives)

    def grow(self):
        x = self.computed[-1] if self.chance(0.7) else self.pick(self.computed)
        makers = [self.activation, self.eltwise, self.eltwise, self.reshape, self.permute, self.reorder]
        by_least_rank = {
            1: [self.softmax, self.concatenation],
            2: [self.batch_norm, self.scale, self.fully_connected, self.gemm],
            3: [self.convolution, self.convolution, self.convolution, self.pooling],
        }
        makers += [
            maker for rank, more in by_least_rank.items() if self.values[x].ndim >= rank for maker in more
        ]
        id, before = f"n{len(self.computed)}", len(self.primitives)
        primitive = self.pick(makers)(id, x, self.values[x].shape)
        topology = cldnn.Topology(*self.primitives, primitive)
        if not cldnn.validate(topology):
            value = cldnn.compile(topology, "reference", outputs=[id]).run(self.inputs)[id]
            if value.size <= _MOST_VALUES and value.ndim <= 5:
                self.primitives.append(primitive)
                self.computed.append(id)
                self.values[id] = value
                return
        for unused in self.primitives[before:]:
            self.inputs.pop(unused.id, None)
        del self.primitives[before:]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return self.rng.random() < probability

    def shape(self, rank):
        shape = [self.pick(_SIZES) for _ in range(rank)]
        return shape if math.prod(shape) <= _MOST_VALUES else self.shape(rank)

    def source(self, shape, like=None, gain=1, positive=False, kinds=("data",) * 4 + ("mutable", "input")):
        id, kind = f"s{len(self.primitives)}", self.pick(kinds)
        values = normal(self.rng, *shape) * gain
        dtype = self.values[like].dtype if like else cldnn.DType(self.pick(self.dtypes)).numpy
        self.values[id] = array = np.asarray(np.abs(values) + 0.5 if positive else values, dtype)
        if kind == "input":
            self.inputs[id] = array
            self.primitives.append(input_like(id, array, self.pick(list(cldnn.Format))))
        else:
            self.primitives.append((p.Data if kind == "data" else p.MutableData)(id, array))
        return id

    def partner(self, x, shape):
        """Where there is one, usually an earlier node of this shape."""
        earlier = [id for id in self.computed if self.values[id].shape == tuple(shape)]
        return self.pick(earlier) if earlier and self.chance(0.7) else self.source(shape, x)

    def optional_vector(self, x, size):
        return self.source([size], x) if self.chance(0.6) else None

    def activation(self, id, x, shape):
        if len(shape) >= 2 and self.chance(0.2):
            return p.Activation(id, x, "leaky_relu", self.source(shape[1:2], x))
        return p.Activation(id, x, self.pick(["none", "relu", "tanh", "abs", "hard_swish", "negative"]))

    def eltwise(self, id, x, shape):
        if self.chance(0.4):
            shape = [1 if self.chance(0.4) else size for size in shape][self.rng.integers(len(shape) + 1) :]
        if self.chance(0.2):
            shape = [3, *shape] if self.chance(0.5) else [3 if size == 1 else size for size in shape]
        inputs = [x, self.partner(x, shape)][:: self.pick([1, -1])]
        return p.Eltwise(id, inputs, self.pick(["sum", "sum", "sub", "prod", "max", "min"]))

    def reshape(self, id, x, shape):
        shapes = [[-1], [1, *shape], [*shape[:1], -1], shape[::-1], [size for size in shape if size > 1]]
        return p.Reshape(id, x, self.pick(shapes))

    def permute(self, id, x, shape):
        return p.Permute(id, x, self.rng.permutation(len(shape)))

    def reorder(self, id, x, shape):
        return p.Reorder(id, x, self.pick([None, *cldnn.Format]), self.pick([None, *self.dtypes]))

    def softmax(self, id, x, shape):
        return p.Softmax(id, x, self.rng.integers(-len(shape), len(shape)))

    def concatenation(self, id, x, shape):
        axis = self.rng.integers(len(shape))
        other = [*shape[:axis], self.pick([shape[axis], 1, 4]), *shape[axis + 1 :]]
        others = [self.partner(x, other) for _ in range(self.pick([0, 1, 1, 2]))]
        return p.Concatenation(id, [x, *others][:: self.pick([1, -1])], axis)

    def batch_norm(self, id, x, shape):
        mean, variance = self.source(shape[1:2], x), self.source(shape[1:2], x, positive=True)
        return p.BatchNorm(id, x, mean, variance, *(self.optional_vector(x, shape[1]) for _ in range(2)))

    def scale(self, id, x, shape):
        return p.Scale(id, x, self.source(shape[1:2], x), self.optional_vector(x, shape[1]))

    def fully_connected(self, id, x, shape):
        units, depth = self.pick(_SIZES), math.prod(shape[1:])
        weights = self.source([units, depth], x, gain=depth**-0.5)
        return p.FullyConnected(id, x, weights, self.optional_vector(x, units))

    def gemm(self, id, x, shape):
        if self.chance(0.25):
            return p.Gemm(id, x, x, *self.pick([(True, False), (False, True)]))
        transpose_x, transpose_other = self.chance(0.5), self.chance(0.5)
        depth = shape[-2 if transpose_x else -1]
        batch = [1 if self.chance(0.3) else size for size in shape[self.rng.integers(len(shape) - 1) : -2]]
        matrix = [depth, self.pick(_SIZES)][:: -1 if transpose_other else 1]
        other = self.source([*batch, *matrix], x, gain=depth**-0.5)
        if self.chance(0.3):
            return p.Gemm(id, other, x, not transpose_other, not transpose_x)
        return p.Gemm(id, x, other, transpose_x, transpose_other)

    def convolution(self, id, x, shape):
        features, axes = shape[1], len(shape) - 2
        groups = self.pick([1, *(count for count in range(1, features + 1) if features % count == 0)])
        filters = groups * self.pick([1, 1, 2, 5, 16])
        size = [features // groups, *self.rng.integers(1, 4, axes)]
        weights = self.source([filters, *size], x, gain=math.prod(size) ** -0.5)
        stride, dilation = self.rng.integers(1, 3, (2, axes))
        padding = self.rng.integers(0, 3, (axes, 2)) if self.chance(0.7) else 0
        return p.Convolution(
            id, x, weights, self.optional_vector(x, filters), stride, padding, dilation, groups
        )

    def pooling(self, id, x, shape):
        mode, axes = self.pick(list(p.PoolingMode)), len(shape) - 2
        if self.chance(0.25):
            return p.Pooling(id, x, mode)
        size, stride = self.rng.integers(1, 4, (2, axes))
        return p.Pooling(
            id, x, mode, size, stride, [self.rng.integers(0, n, 2) for n in size], self.chance(0.5)
        )
