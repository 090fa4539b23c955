"""An RGB image's pixels without a copy, through Arrow's C data interface, which Pillow offers from 11.2."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np
from PIL import Image


class _ArrowArray(ctypes.Structure):
    """The leading fields of the interface's struct."""


_ArrowArray._fields_ = [
    *((name, ctypes.c_int64) for name in ("length", "null_count", "offset", "n_buffers", "n_children")),
    ("buffers", ctypes.POINTER(ctypes.c_void_p)),
    ("children", ctypes.POINTER(ctypes.POINTER(_ArrowArray))),
]
_content_of = ctypes.PYFUNCTYPE(ctypes.POINTER(_ArrowArray), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def padded_rgb(image: Image.Image) -> np.ndarray[Any, Any]:
    """Height by width by 4, as Pillow holds RGB. It is read-only, and the fourth byte means nothing."""
    shape = image.height, image.width, 4
    image.load()
    # Read-only memory is borrowed, and padded rows are not one run of bytes.
    if hasattr(image, "__arrow_c_array__") and not image.readonly and Image.core.get_alignment() == 1:
        try:
            _, capsule = image.__arrow_c_array__()
        except ValueError:  # a large image lies in several blocks
            pass
        else:
            # A list of four bytes for each pixel. Its child holds the bytes, after a bitmap of nulls.
            address = _content_of(capsule, b"arrow_array").contents.children[0].contents.buffers[1]
            interface = {"version": 3, "shape": shape, "typestr": "u1", "data": (address, True)}
            return np.asarray(SimpleNamespace(__array_interface__=interface, owners=(capsule, image)))
    return np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8).reshape(shape)
