"""A network that shows whether its launches wait for each other."""

from cldnn import primitives as p
from support import normal, topology_of


def blocks(rng, batch, size, count=3):
    """Kernels of many kinds and sizes, in which each layer reads what other work groups wrote."""
    layers, last = [], "x"
    for n in range(count):
        layers += [
            p.Data(f"wide{n}", normal(rng, 128, 64, 3, 3) / 24),
            p.Data(f"each{n}", normal(rng, 128, 1, 3, 3) / 3),
            p.Data(f"narrow{n}", normal(rng, 64, 128, 1, 1) / 11),
            p.Convolution(f"a{n}", last, f"wide{n}", padding=1),
            p.Activation(f"b{n}", f"a{n}", "relu"),
            p.Convolution(f"c{n}", f"b{n}", f"each{n}", padding=1, groups=128),
            p.Convolution(f"d{n}", f"c{n}", f"narrow{n}"),
            p.Eltwise(f"e{n}", [f"d{n}", last], "sum"),
            p.Pooling(last := f"f{n}", f"e{n}", "average", 3, 1, 1),
        ]
    inputs = [{"x": normal(rng, batch, 64, size, size)} for _ in range(3)]
    return topology_of(layers, inputs[0]), inputs
