"""The CPU's attention kernels. For each op, the first that applies is used."""

from __future__ import annotations

from stridewise_kernels.cpu.attention import backward, decoding, forward
from stridewise_kernels.plan.attention import in_blocks

VARIANTS = {
    "attention": [("decoding", decoding.applies, decoding.prepare), ("blocks", in_blocks, forward.prepare)],
    "attention_backward": [("blocks", in_blocks, backward.prepare)],
}
