"""Register width and instruction sets of the processor that kernels are compiled for."""

import functools
from typing import NamedTuple

lazy from pathkin.compute.numba_compat import get_compilation_target


class CpuFeatures(NamedTuple):
    lane_count: int  # 32-bit lanes per vector register.
    register_count: int
    has_vnni: bool  # One instruction multiplies and sums four byte pairs per lane.


@functools.cache
def get_cpu_features() -> CpuFeatures:
    """Return the features of Numba's target, which `NUMBA_CPU_FEATURES` can override."""
    triple, features = get_compilation_target()
    if "+avx512f" in features:
        return CpuFeatures(16, 32, "+avx512vnni" in features)
    if "+avx" in features:
        return CpuFeatures(8, 16, "+avxvnni" in features)
    return CpuFeatures(4, 16 if triple.startswith("x86") else 32, False)
