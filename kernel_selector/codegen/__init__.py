"""Generates the OpenCL C for a problem's loads, epilogue and stores, which the kernel templates call."""
