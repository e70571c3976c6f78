"""Devices that are only described. Compiling as far as plans needs no more."""

from dataclasses import replace

from cldnn.kernel_selector.device import DeviceDescription, DotProduct, TensorCores

A100 = DeviceDescription(
    name="NVIDIA A100",
    vendor="NVIDIA Corporation",
    is_cpu=False,
    compute_units=108,
    clock_hz=1.4e9,
    vector_width=4,
    vector_registers=16,
    max_work_group=1024,
    local_memory=48 * 2**10,
    max_allocation=10 * 2**30,
    global_memory=40 * 2**30,
    dot_product=DotProduct.dp4a,
    tensor_cores=TensorCores.warp,
    tensor_memory=48 * 2**10,
)
H100 = replace(
    A100, name="NVIDIA H100", compute_units=132, tensor_cores=TensorCores.warpgroup, tensor_memory=227 * 2**10
)
NVIDIA = replace(A100, dot_product=DotProduct.shifts, tensor_cores=TensorCores.none, tensor_memory=0)
"""An A100 with only the portable kernels."""
MALI = replace(
    NVIDIA,
    name="Mali-G52",
    vendor="ARM",
    compute_units=2,
    clock_hz=8e8,
    max_work_group=64,
    local_memory=16 * 2**10,
    max_allocation=2**30,
    global_memory=2**32,
)
CPU = replace(
    NVIDIA,
    name="Core i5",
    vendor="GenuineIntel",
    is_cpu=True,
    compute_units=4,
    clock_hz=3e9,
    vector_width=8,
)
DESCRIBED = {"CPU": CPU, "A100": A100, "H100": H100, "Mali": MALI}

SMALL_MALI = replace(MALI, max_allocation=2**28, global_memory=2**30)
GROUPS_OF_ONE = replace(SMALL_MALI, name="groups of one", max_work_group=1)
AMPERE = replace(A100, dot_product=DotProduct.shifts)
HOPPER = replace(H100, dot_product=DotProduct.shifts, compute_units=AMPERE.compute_units)

GUARANTEED_BY_ES31 = {
    "max_pointers": 4,
    "local_memory": 2**14,
    "max_work_group": 128,
    "max_allocation": 2**27,
}
