"""Batches of a `TensorDataset` by one gather for each tensor, in place of a Python call for each sample."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

import stridewise as sw
from stridewise.data.checks import keeps
from stridewise.data.datasets import Subset, TensorDataset
from stridewise.ops.gathering import FIRST_AXIS, gather


def _are_positions(indices: list[Any]) -> bool:
    """Of one type, since NumPy makes floats of signed and unsigned integers together."""
    types = set(map(type, indices))
    return types == {int} or (len(types) == 1 and issubclass(types.pop(), np.integer))


class Rows:
    """`subset` gives the tensors' row for each of the dataset's indices, if those differ."""

    def __init__(self, tensors: tuple[sw.Tensor, ...], subset: sw.Tensor | None) -> None:
        self.tensors, self.subset = tensors, subset
        self.is_on_host = all(x.device == "cpu" for x in tensors)
        self.row_bytes = sum(x.nbytes for x in tensors) // max(len(tensors[0]), 1)

    @classmethod
    def of(cls, dataset: Any) -> Rows | None:
        if keeps(dataset, TensorDataset, "__getitem__"):
            return cls(dataset.tensors, None)
        if keeps(dataset, Subset, "__getitem__") and (whole := cls.of(dataset.dataset)):
            with suppress(IndexError):
                return cls(whole.tensors, whole._rows_at(dataset.indices))
        return None

    def _rows_at(self, indices: Any) -> sw.Tensor:
        if type(indices) is not sw.Tensor:
            if isinstance(indices, list) and not _are_positions(indices):
                raise IndexError
            indices = sw.asarray(indices)
        return indices if self.subset is None else sw.take(self.subset, indices, 0)

    def gather(self, indices: Any) -> tuple[sw.Tensor, ...] | None:
        """None if an index is bad, which the slow way will then name."""
        try:
            rows = indices if type(indices) is sw.Tensor and self.subset is None else self._rows_at(indices)
            if self.is_on_host:
                return tuple([gather(FIRST_AXIS, x, rows) for x in self.tensors])
            return tuple([gather(FIRST_AXIS, x, rows.to(x.device)) for x in self.tensors])
        except IndexError:
            return None
