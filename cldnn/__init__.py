"""Runs and trains neural networks on any OpenCL device.

`__init__.pyi` lists the public names. Each is imported when it is first used, which keeps a start short.
"""

from lazy_loader import attach_stub

# Not lazily: a rank may fail before it uses anything else, and must still end its job.
from cldnn import distributed  # noqa: F401

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
