"""The CPU's variants of resampling. The first that applies is used."""

from stridewise_kernels.cpu.resample import channels, lines
from stridewise_kernels.plan.resample import any_strides

VARIANTS = {
    "resample": [("lines", lines.applies, lines.prepare), ("channels", any_strides, channels.prepare)],
}
