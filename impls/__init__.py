"""The implementation map, and its factories, which lower each primitive to kernel problems.

To implement a primitive, write a function that yields its problems, and mark it with `@implements`.
"""

from cldnn.impls import attention, contractions, handwritten, loops, maps, reductions, sorting, windows
from cldnn.impls.registry import IMPLEMENTATIONS, Key, is_implemented, look_up
from cldnn.impls.site import Site

# Importing a module of factories registers them.
__all__ = [
    "IMPLEMENTATIONS",
    "Key",
    "Site",
    "attention",
    "contractions",
    "handwritten",
    "is_implemented",
    "look_up",
    "loops",
    "maps",
    "reductions",
    "sorting",
    "windows",
]
