"""The OpenCL backend. Only this package imports pyopencl."""

import os

# pyopencl's own cache fails where the cache folder is unwritable. It reads this on import.
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
# Otherwise PoCL compiles each kernel twice: for the binary that we store, and again at the first launch.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
