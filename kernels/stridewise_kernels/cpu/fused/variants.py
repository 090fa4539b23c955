"""The CPU's variants of the fused kernel. The first that applies is used."""

from stridewise_kernels.cpu.fused import launch
from stridewise_kernels.plan import fused as layouts

VARIANTS = {
    "fused": [
        ("pairs", launch.pairs, launch.prepare_pairs),
        ("short", launch.short_rows, launch.prepare_short),
        ("across", launch.side_by_side, launch.prepare_across),
        ("along", layouts.end_to_end, launch.prepare_along),
    ]
}
