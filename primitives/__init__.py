"""The primitives: the operations that a topology is built from.

- `ops/`: primitives that `impls/` lowers to kernel problems.
- `composites/`: primitives that expand into other primitives.
- `core/`: the base class, layouts, and the internal primitives that others expand into.
- `expr/`: scalar expressions, which describe elementwise arithmetic.

`__init__.pyi` lists the public names. Each is imported on first use, which keeps start-up fast.
"""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
