"""What a build worker runs. Its input lists the kernels in JSON.

Its arguments are the device's name and, for a GPU, its number among those of that model.
"""

import sys

import msgspec

from cldnn.kernel_selector.kernel import Kernel
from cldnn.runtime.opencl.discovery import choose_device

if __name__ == "__main__":
    backend = choose_device(sys.argv[1].casefold(), *map(int, sys.argv[2:]))
    for kernel in msgspec.json.decode(sys.stdin.buffer.read(), type=list[Kernel]):
        backend.new_kernel(kernel)
