"""einops finds its backends among the subclasses of its own, so importing this registers one."""

from __future__ import annotations

from typing import Any

import numpy as np
from einops._backends import AbstractBackend

from stridewise.base import TensorBase
from stridewise.ops import creation, host, joining, views


class StridewiseBackend(AbstractBackend):
    framework_name = "stridewise"

    from_numpy, arange = staticmethod(host.asarray), staticmethod(creation.arange)
    stack_on_zeroth_dimension, concat = staticmethod(joining.stack), staticmethod(joining.concat)
    add_axis, tile = staticmethod(views.expand_dims), staticmethod(joining.tile)

    def is_appropriate_type(self, tensor: Any) -> bool:
        return isinstance(tensor, TensorBase)

    def is_float_type(self, x: Any) -> bool:
        return x._layout.element.kind in "fc"

    def to_numpy(self, x: Any) -> Any:
        return x.detach().cpu().numpy()

    def einsum(self, pattern: str, *operands: Any) -> Any:
        return np.einsum(pattern, *operands)
