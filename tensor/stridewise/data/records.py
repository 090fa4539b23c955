"""A sample as bytes: a JSON outline, then raw arrays. Unlike a pickle, reading one runs nothing."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np
from PIL import Image

import stridewise as sw
from stridewise.dtypes import dtype_of, element_of

_LENGTH_BYTES = 8


class Codec:
    """It can rebuild only the named tuples whose classes it has met while encoding."""

    def __init__(self) -> None:
        self._named_tuples: dict[str, type] = {}

    def encode(self, sample: Any) -> bytes:
        blocks: list[bytes] = []
        outline = json.dumps(self._outline(sample, blocks)).encode()
        return b"".join([len(outline).to_bytes(_LENGTH_BYTES), outline, *blocks])

    def _outline(self, x: Any, blocks: list[bytes]) -> Any:
        kind = type(x)
        if x is None or kind in (bool, int, float, str):
            return x
        if kind in (tuple, list):
            return [kind.__name__, [self._outline(part, blocks) for part in x]]
        if kind is dict:
            return ["dict", [self._outline(pair, blocks) for pair in x.items()]]
        if isinstance(x, tuple) and hasattr(x, "_fields"):
            name = f"{kind.__module__}.{kind.__qualname__}{x._fields}"
            self._named_tuples[name] = kind
            return ["named", [self._outline(part, blocks) for part in x], name]
        if kind is bytes or isinstance(x, Image.Image):
            blocks.append(x if kind is bytes else x.tobytes())
            return (
                ["bytes", len(x)]
                if kind is bytes
                else ["image", len(blocks[-1]), x.mode, x.size, x.getpalette()]
            )
        is_array = isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biufc" and not np.ma.isMA(x)
        if is_array or (isinstance(x, sw.Tensor) and x.device == "cpu"):
            array = sw.asarray(x).contiguous().numpy()
            blocks.append(array.tobytes())
            tag = "tensor" if isinstance(x, sw.Tensor) else "scalar" if isinstance(x, np.generic) else "array"
            return [tag, array.nbytes, array.dtype.name, array.shape]
        raise TypeError(
            f"CachedDataset: can't keep a {kind.__name__}; a sample may hold CPU tensors, arrays, "
            "Pillow images, numbers, strings and bytes, in tuples, lists and dicts"
        )

    def decode(self, record: bytes | memoryview) -> Any:
        """A sample that shares no memory with the record. Raises ValueError if it can't be rebuilt."""
        end = _LENGTH_BYTES + int.from_bytes(record[:_LENGTH_BYTES])
        try:
            return self._rebuild(json.loads(bytes(record[_LENGTH_BYTES:end])), [memoryview(record)[end:]])
        except (LookupError, TypeError, RecursionError) as error:
            raise ValueError("the record can't be rebuilt") from error

    def _rebuild(self, outline: Any, unread: list[memoryview]) -> Any:
        if not isinstance(outline, list):
            return outline
        tag, content, *details = outline
        if tag in ("tuple", "list", "dict", "named"):
            parts = [self._rebuild(part, unread) for part in content]
            if tag == "named":
                return self._named_tuples[details[0]](*parts)
            return {"tuple": tuple, "list": list, "dict": dict}[tag](parts)
        block, unread[0] = unread[0][:content], unread[0][content:]
        if tag == "bytes":
            return bytes(block)
        if tag == "image":
            mode, size, palette = details
            if math.prod(size) > 8 * len(block):
                raise ValueError("the image is larger than its bytes")
            image = Image.frombytes(mode, tuple(size), block)
            if palette:
                image.putpalette(palette)
            return image
        array = np.frombuffer(block, dtype_of(element_of(details[0]))).reshape(details[1]).copy()
        return {"tensor": sw.asarray, "scalar": lambda x: x[()], "array": lambda x: x}[tag](array)
