"""`x[i]` as NumPy's scalars are: a copy that can't be written, and that `+=` replaces rather than changes."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING

from stridewise import runners
from stridewise.base import is_scalar
from stridewise.device import CPU
from stridewise.dispatch import Bound, Plan, Primitive
from stridewise.layout import Layout
from stridewise.memory import SNAPSHOT_BYTES, SnapshotStorage, Storage
from stridewise.ops import mapping

if TYPE_CHECKING:
    from stridewise.tensor import Tensor

_FIRST_BYTE = bytes.__basicsize__ - 1


def _element_rule(_: None, x: Layout) -> Plan:
    """On the host it needs no kernel, so reading an element never waits for a compiler."""

    def run(view: Tensor) -> Tensor:
        memory = ctypes.string_at(view._address, x.nbytes).ljust(SNAPSHOT_BYTES)
        return runners.assemble(x, Storage(memory), id(memory) + _FIRST_BYTE)

    plan = mapping.fresh(mapping.copy_expr(x, x.element, "copy"), x, [x])
    return plan._replace(bind=lambda: Bound(run)) if x.device == CPU else plan


_element = Primitive("copy", _element_rule)


def sealed(copy: Tensor) -> Tensor:
    """Makes a snapshot of a new tensor. A write to it would be meant for what it was copied from."""
    copy._storage, copy._is_scalar = SnapshotStorage(copy._storage), True
    return copy


def of_element(view: Tensor) -> Tensor:
    return sealed(_element.unary(None, view))


def unseal(x: Tensor) -> None:
    """For a tensor that becomes a leaf, a gradient or a buffer, which training changes in place."""
    if is_scalar(x):
        del x._is_scalar
    if type(x._storage) is SnapshotStorage:
        copy = mapping.copy.unary((None, False), x)
        x._layout, x._storage, x._address = copy._layout.plain, copy._storage, copy._address
