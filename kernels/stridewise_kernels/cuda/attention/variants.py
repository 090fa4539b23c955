"""The GPU's attention kernels."""

from __future__ import annotations

from stridewise_kernels.cuda.attention import backward, forward
from stridewise_kernels.plan.attention import in_blocks

VARIANTS = {
    "attention": [("blocks", in_blocks, forward.prepare)],
    "attention_backward": [("blocks", in_blocks, backward.prepare)],
}
