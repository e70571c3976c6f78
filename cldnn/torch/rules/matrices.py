"""Matrix products."""

from cldnn import primitives as p
from cldnn.onnx.value import Value
from cldnn.torch.context import AtenContext, rule


@rule("mm.default", "bmm.default")
def product(g: AtenContext, a: Value, b: Value) -> Value:
    if not a.size:
        return g.as_result(0)
    (a, flips_a), (b, flips_b) = _untransposed(g, a), _untransposed(g, b)
    return g.add(p.Gemm, a, b, flips_a, flips_b)


@rule("addmm.default")
def affine(g: AtenContext, bias: Value, a: Value, b: Value, beta: float, alpha: float) -> Value:
    value = product(g, a, b).read
    value = value if alpha == 1 else value * g.read(alpha)
    return g.as_result(value if beta == 0 else value + (bias.read if beta == 1 else bias.read * g.read(beta)))


def _untransposed(g: AtenContext, x: Value) -> tuple[Value, bool]:
    """A linear layer transposes its weights, which would copy them."""
    source = g.primitive(x)
    if isinstance(source, p.Permute) and x.rank == 2:
        inner, flips = _untransposed(g, g.value(source.input))
        return inner, flips != (source.order[0] == 1)
    return x, False
