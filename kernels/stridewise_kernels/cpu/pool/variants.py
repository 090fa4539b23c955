"""The CPU's variants of pooling."""

from stridewise_kernels.cpu.pool import scatter
from stridewise_kernels.cpu.resample import channels, variants

VARIANTS = {
    "pool": variants.VARIANTS["resample"],
    "pool_route": [
        ("channels", channels.routes, channels.prepare),
        ("scatter", scatter.applies, scatter.prepare),
    ],
}
