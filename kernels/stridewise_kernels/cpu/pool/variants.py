"""The CPU's variants of pooling."""

from stridewise_kernels.cpu.pool import scatter
from stridewise_kernels.cpu.resample import variants

VARIANTS = {
    "pool": variants.VARIANTS["resample"],
    "pool_route": [("scatter", scatter.applies, scatter.prepare)],
}
