"""Runs and trains neural networks on any OpenCL device.

`__init__.pyi` lists the public names. Each is imported when it is first used, which keeps a start short.
"""

# filelock may import it, which Python refuses once the main thread has ended.
from concurrent.futures import thread as _thread  # noqa: F401

from lazy_loader import attach_stub

# Not lazily: a rank may fail before it uses anything else, and must still end its job.
from cldnn import distributed  # noqa: F401

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
