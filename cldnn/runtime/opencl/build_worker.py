"""What a build helper runs. Its argument names the device, and its input lists the sources in JSON."""

import json
import sys

from cldnn.runtime.opencl.discovery import choose_device

if __name__ == "__main__":
    device = choose_device(sys.argv[1].casefold())
    for source in json.load(sys.stdin):
        device.kernel(source)
