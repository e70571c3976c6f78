"""The OpenCL backend. Only this package imports pyopencl."""
