"""The CPU's variants of resampling. The first that applies is used."""

from stridewise_kernels.cpu.resample import channels, lines, runs
from stridewise_kernels.plan.resample import any_strides

VARIANTS = {
    "resample": [
        ("runs", runs.applies, runs.prepare),
        ("lines", lines.applies, lines.prepare),
        ("channels", any_strides, channels.prepare),
    ],
}
