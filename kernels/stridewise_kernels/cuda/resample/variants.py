"""The GPU's variants of resampling."""

from stridewise_kernels.cuda.resample import taps
from stridewise_kernels.plan.resample import any_strides

VARIANTS = {"resample": [("taps", any_strides, taps.prepare)]}
