"""Cuts the sum over channels and taps into parts, so that the patch of each fits a thread's scratch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from stridewise_kernels.plan.axes import Shape, ceil_div, even_block
from stridewise_kernels.plan.conv import Conv

PATCH_BYTES = 512 << 10
# Taps that lie further apart than this share too little of a patch to be worth the gaps between them.
_MOST_DILATION = 1, 4, 32
_LEAST_COLUMNS = 8


class Part(NamedTuple):
    first_channel: int
    channels: int
    first_taps: Shape
    taps: Shape

    def each_tap(self) -> Iterator[Shape]:
        """Counted from the part's first."""
        return product(*map(range, self.taps))

    def origin(self, conv: Conv) -> Shape:
        """What the first tap of the first result reads."""
        return tuple([t * w.dilation - w.padding for t, w in zip(self.first_taps, conv.windows, strict=True)])


def patch_shape(conv: Conv, block: Sequence[int], taps: Sequence[int]) -> Shape:
    return tuple([w.span(*both) for w, *both in zip(conv.windows, block, taps, strict=True)])


def tap_box(conv: Conv, pixel_bytes: int, most_taps: int) -> Shape:
    """The taps of a part: all of them, unless they are too many or reach too far."""
    box = [w.taps if w.dilation <= most else 1 for w, most in zip(conv.windows, _MOST_DILATION, strict=True)]
    block = 1, 1, min(conv.sizes[2], _LEAST_COLUMNS)
    for axis in range(3):
        while box[axis] > 1 and (
            math.prod(box) > most_taps
            or math.prod(patch_shape(conv, block, box)) * pixel_bytes > PATCH_BYTES // 2
        ):
            box[axis] = ceil_div(box[axis], 2)
    return tuple([even_block(taps, most) for taps, most in zip(conv.taps, box, strict=True)])


def parts_of(conv: Conv, channels: int, box: Shape) -> list[Part]:
    """The first is the largest."""
    return [
        Part(
            channel,
            min(channels, conv.channels - channel),
            tuple(firsts),
            tuple(
                [min(most, taps - first) for most, taps, first in zip(box, conv.taps, firsts, strict=True)]
            ),
        )
        for channel, *firsts in product(
            range(0, conv.channels, channels),
            *[range(0, t, most) for t, most in zip(conv.taps, box, strict=True)],
        )
    ]
