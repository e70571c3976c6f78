"""The rules for ATen's operators, by family. Importing this registers them."""

from cldnn.torch.rules import (  # noqa: F401
    attention,
    elementwise,
    factories,
    indexing,
    matrices,
    movement,
    norms,
    reductions,
    windows,
)
