"""Views, copies, casts, and splitting and joining."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import stridewise as sw
from stridewise.device import Device
from stridewise.layout import as_axis
from stridewise.models.pytorch.aten.table import OPS, Shares, aten
from stridewise.models.pytorch.aten.values import (
    cast,
    code_of,
    dtype_for,
    is_tensor,
    number,
    on_device,
    promoted,
)
from stridewise.models.selecting import along, split_into
from stridewise.tensor import Tensor

_CONTIGUOUS_FORMAT = 0
VIEW = Shares.FIRST


def _exact_view(x: Tensor, size: Any) -> Tensor:
    try:
        return x.view(dtype_for(size) if type(size) is int else tuple(size))
    except ValueError as error:
        raise NotImplementedError(
            f"the model writes through a view that can't be made here ({error})"
        ) from error


@aten("view _unsafe_view", VIEW, exact=_exact_view)
def view(x: Tensor, size: Any) -> Tensor:
    """Our layouts may differ from PyTorch's, so this may have to copy."""
    return x.contiguous().view(dtype_for(size)) if type(size) is int else x.reshape(tuple(size))


aten("view_as", VIEW, exact=lambda x, other: _exact_view(x, other.shape))(
    lambda x, other: x.reshape(other.shape)
)
aten("reshape", VIEW)(lambda x, shape: x.reshape(tuple(shape)))
aten("reshape_as", VIEW)(lambda x, other: x.reshape(other.shape))
aten("flatten", VIEW)(lambda x, start_dim=0, end_dim=-1: x.flatten(start_dim, end_dim))
aten("ravel", VIEW)(lambda x: x.reshape(-1))
aten("permute", VIEW)(lambda x, dims: sw.permute_dims(x, tuple(dims)))
aten("transpose swapaxes swapdims", VIEW)(lambda x, dim0, dim1: x.swapaxes(dim0, dim1) if x.ndim else x)
aten("t numpy_T", VIEW)(lambda x: x.T)
aten("mT", VIEW)(lambda x: x.mT)
aten("movedim moveaxis", VIEW)(lambda x, source, destination: sw.moveaxis(x, source, destination))
aten("unsqueeze", VIEW)(lambda x, dim: x.unsqueeze(dim))
aten("expand broadcast_to", VIEW)(lambda x, size, implicit=False: x.expand(tuple(size)))
aten("expand_as", VIEW)(lambda x, other: x.expand(other.shape))
aten("broadcast_tensors", Shares.ALL)(lambda tensors: list(sw.broadcast_arrays(*tensors)))
aten("select", VIEW)(lambda x, dim, index: along(x, dim, int(index)))
aten("narrow", VIEW)(lambda x, dim, start, length: x.narrow(dim, number(start), length))
aten("unfold", VIEW)(lambda x, dimension, size, step: x.unfold(dimension, size, step))
aten("diagonal", VIEW)(lambda x, offset=0, dim1=0, dim2=1: x.diagonal(offset, dim1, dim2))
aten("real", VIEW)(lambda x: x.real)
aten("imag", VIEW)(lambda x: x.imag)
aten("view_as_real")(lambda x: sw.stack([x.real, x.imag], -1))
aten("view_as_complex", VIEW)(lambda x: x.contiguous().view(sw.result_type(x, 1j))[..., 0])
aten("alias detach detach_ data lift_fresh cpu cuda to_mkldnn to_dense", VIEW, on_host=True)(lambda x: x)
aten("requires_grad_", VIEW, on_host=True)(lambda x, requires_grad=True: x)
aten("is_contiguous")(lambda x: x.is_contiguous())
aten("flip")(lambda x, dims: sw.flip(x, tuple(dims)).clone())


@aten("unflatten", VIEW)
def unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    dim = as_axis(dim, x.ndim, "unflatten")
    return x.reshape((*x.shape[:dim], *sizes, *x.shape[dim + 1 :]))


@aten("squeeze", VIEW)
def squeeze(x: Tensor, dim: Any = None) -> Tensor:
    dims = range(x.ndim) if dim is None else [dim] if type(dim) is int else dim
    return x.squeeze(tuple(d for d in dims if x.ndim and x.shape[as_axis(d, x.ndim, "squeeze")] == 1))


@aten("slice", VIEW)
def slice_(x: Any, *bounds: Any, dim: Any = 0, start: Any = None, end: Any = None, step: Any = 1) -> Any:
    """The overloads for lists and strings have no `dim`."""
    given = [*bounds] if isinstance(x, Tensor) else [0, *bounds]
    dim, start, end, step = given + [dim, start, end, step][len(given) :]
    return along(x, dim, slice(start, end, step)) if isinstance(x, Tensor) else x[start:end:step]


@aten("contiguous", VIEW, on_host=True)
def contiguous(x: Any, memory_format: int = _CONTIGUOUS_FORMAT) -> Any:
    return x.contiguous() if isinstance(x, Tensor) and memory_format == _CONTIGUOUS_FORMAT else x


@aten("clone lift_fresh_copy", on_host=True)
def clone(x: Any, memory_format: int | None = None) -> Any:
    return x.copy() if memory_format == _CONTIGUOUS_FORMAT or not isinstance(x, Tensor) else x.clone()


def check_layout(layout: int | None) -> None:
    if layout not in (None, 0):
        raise NotImplementedError("sparse tensors are not supported")


@aten("to", VIEW, on_host=True)
def to(
    x: Any,
    *options: Any,
    dtype: int | None = None,
    layout: int | None = None,
    device: Any = None,
    pin_memory: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: int | None = None,
    on: Device,
) -> Any:
    """By position it takes (dtype), (other) or (device, dtype), and then `non_blocking` and `copy`."""
    check_layout(layout)
    has_device = bool(options) and (isinstance(options[0], str) or options[0] is None)
    target: Any
    target, *flags = options[has_device:] or [dtype]
    if type(target) is bool:
        target, flags = dtype, [target, *flags]
    result = target.dtype if is_tensor(target) else dtype_for(target, x.dtype)
    if isinstance(x, np.generic) and result in (sw.bool, sw.int32, sw.int64, sw.float32, sw.float64):
        with np.errstate(all="ignore"):
            return x.astype(result)
    return sw.astype(on_device(x, on), result, copy=copy or any(flags[1:2]))


aten("type_as", VIEW, on_host=True)(lambda x, other, *, on: to(x, code_of(other.dtype), on=on))
OPS["_to_copy"] = replace(OPS["to"], run=partial(to, copy=True), shares=Shares.NOTHING)


@aten("copy", Shares.LISTS)
def copy(x: Any, src: Any = None, non_blocking: bool = False) -> Any:
    if src is None:  # of a list or a dict
        return x.copy()
    return sw.full(x.shape, cast(src, x.dtype), x.dtype, device=x.device)


@aten("split_with_sizes unsafe_split_with_sizes", Shares.ALL)
def split_with_sizes(x: Tensor, split_sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    return split_into(x, split_sizes, dim)


@aten("split unsafe_split", Shares.ALL)
def split(x: Tensor, split_size: Any, dim: int = 0) -> list[Tensor]:
    if type(split_size) is not int:
        return split_into(x, split_size, dim)
    starts = range(0, x.shape[dim], split_size) if x.shape[dim] else [0]
    return [along(x, dim, slice(start, start + split_size)) for start in starts]


@aten("chunk unsafe_chunk", Shares.ALL)
def chunk(x: Tensor, chunks: int, dim: int = 0) -> list[Tensor]:
    return split(x, -(-x.shape[dim] // chunks), dim) if x.shape[dim] else [x] * chunks


@aten("tensor_split", Shares.ALL)
def tensor_split(x: Tensor, indices: Any, dim: int = 0) -> list[Tensor]:
    cuts = indices.tolist() if isinstance(indices, Tensor) else indices
    if type(cuts) is int:
        size, spare = divmod(x.shape[dim], cuts)
        return split_into(x, [size + (i < spare) for i in range(cuts)], dim)
    return [along(x, dim, slice(*ends)) for ends in zip([0, *cuts], [*cuts, None], strict=True)]


aten("unbind", Shares.ALL)(lambda x, dim=0: list(x.unbind(dim)))


@aten("cat concat concatenate")
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """A tensor of shape (0,) joins any other."""
    tensors = promoted(*tensors)
    return sw.concat([x for x in tensors if x.shape != (0,)] or tensors, axis=dim)


aten("stack")(lambda tensors, dim=0: sw.stack(promoted(*tensors), axis=dim))
aten("hstack")(lambda tensors: cat([x if x.ndim else x[None] for x in tensors], int(tensors[0].ndim > 1)))
aten("vstack")(lambda tensors: cat([x if x.ndim > 1 else x.reshape(1, -1) for x in tensors]))
aten("repeat")(lambda x, repeats: sw.tile(x, tuple(repeats)))
aten("tile")(lambda x, dims: sw.tile(x, tuple(dims)))
aten("roll")(
    lambda x, shifts, dims=(): sw.roll(x, tuple(shifts), tuple(dims)) if dims else sw.roll(x, *shifts)
)
aten("tril")(lambda x, diagonal=0: sw.tril(x, k=diagonal))
aten("triu")(lambda x, diagonal=0: sw.triu(x, k=diagonal))
aten("meshgrid")(lambda tensors, indexing="ij": list(sw.meshgrid(*tensors, indexing=indexing)))


@aten("repeat_interleave")
def repeat_interleave(
    x: Tensor, repeats: Any = None, dim: int | None = None, output_size: Any = None
) -> Tensor:
    if repeats is None:
        x, repeats = sw.arange(x.size, dtype=x.dtype, device=x.device), x
    return sw.repeat(x, repeats, axis=dim)


@aten("channel_shuffle")
def channel_shuffle(x: Tensor, groups: int) -> Tensor:
    return unflatten(x, 1, (groups, -1)).swapaxes(1, 2).reshape(x.shape)


_COPIED_VIEWS = "view permute transpose t squeeze unsqueeze expand select slice alias"
for _name in _COPIED_VIEWS.split():
    OPS[f"{_name}_copy"] = replace(OPS[_name], shares=Shares.NOTHING, exact=None)
