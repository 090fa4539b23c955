"""Joining samples into a batch. Each is copied once, into its place."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import stridewise as sw
from stridewise.data.deferred import Deferred
from stridewise.data.nests import like, mapped

Allocate = Callable[[tuple[int, ...], Any], sw.Tensor]


class Padded(NamedTuple):
    """Sequences padded at their ends to one length, and the length of each."""

    values: sw.Tensor
    lengths: sw.Tensor


class MismatchError(ValueError):
    """The sample at `position` in the batch is unlike the first."""

    position = 0


def _is_array(item: Any) -> bool:
    return isinstance(item, Deferred) or hasattr(item, "__dlpack__")


def _is_number(item: Any) -> bool:
    return isinstance(item, numbers.Number | np.bool_)


def _is_text(item: Any) -> bool:
    is_array_of_text = isinstance(item, np.ndarray) and item.dtype.kind in "OSU"
    return item is None or is_array_of_text or isinstance(item, str | bytes) or hasattr(item, "__fspath__")


class Collator:
    """`allocate` gives the host tensors that a batch is written into. `place` is a field's subscripts."""

    op = "default_collate"

    def __init__(self, allocate: Allocate = sw.empty) -> None:
        self.allocate = allocate

    def __call__(self, samples: Sequence[Any]) -> Any:
        if not len(samples):
            raise ValueError(f"{self.op}: there are no samples")
        return self.join(samples, ())

    def require_alike(
        self,
        items: Sequence[Any],
        place: tuple[Any, ...],
        trait: Callable[[Any], Any],
        name: str,
        fix: str = "",
    ) -> None:
        first = trait(items[0])
        for position, item in enumerate(items):
            if trait(item) != first:
                error = MismatchError(
                    f"{self.op}: {_field(place)} has {name} {first} in the batch's first sample, "
                    f"but {trait(item)} at position {position}{fix}"
                )
                error.position = position
                raise error

    def join(self, items: Sequence[Any], place: tuple[Any, ...]) -> Any:
        first = items[0]
        if all(map(_is_text, items)):
            return list(items)
        if all(map(_is_number, items)):
            return sw.asarray(list(items))
        if all(map(_is_array, items)):
            return self.stack([x if isinstance(x, Deferred) else sw.asarray(x) for x in items], place)
        self.require_alike(items, place, _kind, "type")
        if isinstance(first, Mapping):
            self.require_alike(items, place, set, "keys")
        elif isinstance(first, tuple | list):
            self.require_alike(items, place, len, "length", "; pad it with collate_fn=pad_collate")
        else:
            fix = "end the transform with ToTensor()" if hasattr(first, "getbands") else "pass a collate_fn"
            raise TypeError(f"{self.op}: can't batch {_field(place)}, of type {type(first).__name__}; {fix}")
        keys = first if isinstance(first, Mapping) else range(len(first))
        return like(first, [self.join([item[key] for item in items], (*place, key)) for key in keys])

    def empty_for(self, items: Sequence[Any], shape: tuple[int, ...], place: tuple[Any, ...]) -> sw.Tensor:
        self.require_alike(items, place, lambda x: x.dtype, "dtype", "; cast them to one")
        self.require_alike(items, place, lambda x: getattr(x, "device", "cpu"), "device")
        if (device := getattr(items[0], "device", "cpu")) != "cpu":
            return sw.empty(shape, items[0].dtype, device=device)
        return self.allocate(shape, items[0].dtype)

    def stack(self, items: Sequence[Any], place: tuple[Any, ...]) -> sw.Tensor:
        fix = "; resize or crop them to one size, or pad them with collate_fn=pad_collate"
        self.require_alike(items, place, lambda x: x.shape, "shape", fix)
        out = self.empty_for(items, (len(items), *items[0].shape), place)
        for position, item in enumerate(items):
            if isinstance(item, Deferred):
                item.write(out[position])
            else:
                out[position] = item
        return out


def _kind(item: Any) -> str:
    if isinstance(item, tuple | list):
        return "sequence"
    return "dict" if isinstance(item, Mapping) else type(item).__name__


def _field(place: tuple[Any, ...]) -> str:
    return "sample" + "".join(f"[{key!r}]" for key in place)


class _Padder(Collator):
    op = "pad_collate"

    def __init__(self, value: Any, fields: Collection[Any] | None) -> None:
        super().__init__()
        self.value, self.fields = value, fields

    def join(self, items: Sequence[Any], place: tuple[Any, ...]) -> Any:
        is_chosen = self.fields is None or any(key in self.fields for key in place)
        if not is_chosen or not all(map(_is_sequence, items)):
            return super().join(items, place)
        sequences = self._as_tensors(items)
        self.require_alike(sequences, place, lambda x: x.ndim, "a number of axes of")
        self.require_alike(sequences, place, lambda x: x.shape[1:], "items of shape")
        lengths = [len(sequence) for sequence in sequences]
        out = self.empty_for(sequences, (len(items), max(lengths), *sequences[0].shape[1:]), place)
        for position, sequence in enumerate(sequences):
            out[position, : len(sequence)] = sequence
            out[position, len(sequence) :] = self._value_for(place)
        return Padded(out, sw.asarray(lengths))

    def _as_tensors(self, items: Sequence[Any]) -> list[sw.Tensor]:
        """Lists share a dtype, though one may be empty or happen to hold only whole numbers."""
        tensors = [sw.asarray(item) for item in items]
        if not all(isinstance(item, list) for item in items):
            return tensors
        dtypes = [x.dtype for x in tensors if len(x)] or [sw.int64]
        dtype = sw.result_type(*([dtype for dtype in dtypes if dtype.kind in "fc"] or dtypes))
        return [sw.asarray(x, dtype) for x in tensors]

    def _value_for(self, place: tuple[Any, ...]) -> Any:
        if not isinstance(self.value, Mapping):
            return self.value
        return next((self.value[key] for key in place if key in self.value), 0)


def _is_sequence(item: Any) -> bool:
    if isinstance(item, list):
        return all(map(_is_number, item))
    return _is_array(item) and not _is_text(item) and item.ndim > 0


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks tensors, arrays and numbers along a new first axis, through any nest of tuples, lists and dicts.

    Python ints become int64 and floats float32. Strings, paths and None stay in lists.
    """
    return Collator()(batch)


def default_convert(sample: Any) -> Any:
    """For a sample that is not batched. Its arrays of numbers become tensors."""
    return mapped(lambda x: sw.asarray(x) if _is_array(x) and not _is_text(x) else x, sample)


def pad_collate(batch: Sequence[Any], padding_value: Any = 0, fields: Collection[Any] | None = None) -> Any:
    """As `default_collate`, but each tensor, array or list of numbers becomes `Padded(values, lengths)`.

    `fields` limits that to some keys or positions of the sample, and `padding_value` may be a dict by those.
    """
    return _Padder(padding_value, [fields] if isinstance(fields, str | int) else fields)(batch)
