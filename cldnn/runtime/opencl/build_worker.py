"""What a build worker runs. Its argument names the device, and its input lists the kernels in JSON."""

import sys

import msgspec

from cldnn.kernel_selector.kernel import Kernel
from cldnn.runtime.opencl.discovery import choose_device

if __name__ == "__main__":
    backend = choose_device(sys.argv[1].casefold())
    for kernel in msgspec.json.decode(sys.stdin.buffer.read(), type=list[Kernel]):
        backend.new_kernel(kernel)
