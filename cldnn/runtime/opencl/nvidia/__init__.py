"""What NVIDIA's driver allows: inline PTX, and kernels joined into chains."""
