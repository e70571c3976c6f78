"""Runs and trains neural networks on any OpenCL device.

`__init__.pyi` lists the public names. Each is imported when it is first used, which keeps a start short.
"""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
