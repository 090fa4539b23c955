"""Joins thin pieces band by band, so that each cache line of the result is filled at once, by one core."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stridewise import runners
from stridewise.device import CPU
from stridewise.dispatch import Bound
from stridewise.forms import Piece
from stridewise.layout import Layout, strided
from stridewise.ops import mapping
from stridewise_kernels.plan.axes import Strides, even_block

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_LEAST_BYTES, _MOST_PIECES = 256 << 10, 64
_THIN_BYTES = 1024  # of a piece, for each step along the axis that is cut
_BAND_BYTES, _BAND_SIZE = 32 << 10, 16 << 10  # the second keeps a copy of single elements brief
_BYTE_TIME, _RUN_TIME = 0.01, 0.25


def bind(op: str, out: Layout, pieces: Sequence[Piece], strides: Strides) -> Bound | None:
    """None unless every piece spans the result's outermost axis, and one is thin. `strides` are theirs."""
    if out.device != CPU or out.nbytes < _LEAST_BYTES or not 1 < len(pieces) <= _MOST_PIECES:
        return None
    pieces = [piece for piece in pieces if piece.source.size]
    axis = max(range(len(strides)), key=lambda i: strides[i] * (pieces[0].source.shape[i] > 1))
    length = pieces[0].source.shape[axis]
    if length * strides[axis] != out.nbytes or any(piece.source.shape[axis] != length for piece in pieces):
        return None
    if min(piece.source.size for piece in pieces) * out.element.size >= _THIN_BYTES * length:
        return None
    from stridewise_kernels.cpu import bands, sequence

    band = even_block(length, min(_BAND_BYTES // strides[axis], _BAND_SIZE * length // out.size))
    kernels, copies = [], []
    for operand, x, source_offset, offset, _ in pieces:
        shape = (*x.shape[:axis], band, *x.shape[axis + 1 :])
        source, place = strided(shape, x.strides, x.element, CPU), strided(shape, strides, out.element, CPU)
        kernel = mapping.choose_kernel(mapping.copy_expr(source, out.element, op), place, [source])
        if not sequence.is_brief(kernel.run):
            return None
        kernels.append(kernel)
        copies.append(
            bands.BandCopy(offset, strides[axis], operand, source_offset, x.strides[axis], kernel.run)
        )
    time = out.nbytes * _BYTE_TIME + length * len(pieces) * _RUN_TIME
    allocate, launch = runners.allocator(out), bands.by_bands(copies, length, band, time)

    def run(*operands: Tensor) -> Tensor:
        result = allocate()
        launch(result._address, *[x._address for x in operands])
        return result

    return Bound(run, kernels)
