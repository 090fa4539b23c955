"""The GPU's variants of pooling. Its gradient gathers, as the forward op does."""

from stridewise_kernels.cuda.resample import variants

VARIANTS = dict.fromkeys(["pool", "pool_route"], variants.VARIANTS["resample"])
