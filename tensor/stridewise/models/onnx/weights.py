"""From ONNX's tensors to arrays of our own, be their bytes in the model or in a file beside it."""

from __future__ import annotations

import math
import os
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from stridewise.dtypes import DType, dtype_of, element_of
from stridewise.layout import MOST_AXES
from stridewise.models.errors import ModelFileError, UnsupportedModelError
from stridewise.models.limits import Budget
from stridewise_kernels.dtypes import BY_NAME

_TYPE_NAMES = {number: name.lower() for name, number in TensorProto.DataType.items()}
_TYPE_NAMES |= {TensorProto.FLOAT: "float32", TensorProto.DOUBLE: "float64"}


def dtype_numbered(number: int) -> DType:
    name = _TYPE_NAMES.get(number, f"number {number}")
    if name not in BY_NAME or name.startswith("complex"):
        raise UnsupportedModelError(f"the dtype {name}")
    return dtype_of(element_of(name))


class WeightReader:
    def __init__(self, model: Path, budget: Budget) -> None:
        self._model, self._budget = model, budget
        self._side_files: set[Path] = set()

    def array(self, proto: Any) -> np.ndarray[Any, Any]:
        dtype, shape, what = dtype_numbered(proto.data_type), tuple(proto.dims), f"the tensor {proto.name!r}"
        if len(shape) > MOST_AXES or min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**59:
            raise ModelFileError(f"the model is damaged: {what} has shape {list(shape[:MOST_AXES])}")
        nbytes = math.prod(shape) * dtype.itemsize
        if proto.data_location == TensorProto.EXTERNAL:
            data = self._side_bytes({item.key: item.value for item in proto.external_data}, nbytes, what)
        elif proto.HasField("raw_data"):
            data = np.frombuffer(proto.raw_data, np.uint8)
        else:
            try:
                return numpy_helper.to_array(proto)
            except (ValueError, TypeError, OverflowError) as error:
                raise ModelFileError(f"the model is damaged: {what} can't be read: {error}") from error
        if data.size != nbytes:
            raise ModelFileError(
                f"the model is damaged: {what} is {dtype}{list(shape)}, but has {data.size:,} bytes"
            )
        return (data != 0 if dtype.kind == "b" else data.view(dtype)).reshape(shape)

    def _side_bytes(self, entry: dict[str, str], nbytes: int, what: str) -> np.ndarray[Any, Any]:
        try:
            offset, length = int(entry.get("offset", 0)), int(entry.get("length", nbytes))
        except ValueError:
            offset = length = -1
        if offset < 0 or length != nbytes:
            raise ModelFileError(f"the model is damaged: {what} needs {nbytes:,} bytes, but is at {entry}")
        with self._side_file(entry.get("location", "")).open("rb") as file:
            if offset + nbytes > (size := os.fstat(file.fileno()).st_size):
                raise ModelFileError(
                    f"the side file {entry['location']} is cut short: it has {size:,} bytes, "
                    f"and {what} ends at {offset + nbytes:,}"
                )
            self._budget.spend(nbytes, what)
            return np.fromfile(file, np.uint8, nbytes, offset=offset)

    def _side_file(self, location: Any) -> Path:
        if not isinstance(location, str) or not location.isprintable() or len(location) > 255:
            raise ModelFileError(f"the model is damaged: it names the side file {location[:255]!r}")
        relative, folder = PurePosixPath(location), self._model.parent
        path = Path(os.path.realpath(folder / relative))
        # In Hugging Face's cache, the model and its side files are all links into one other folder.
        is_confined = path.is_relative_to(folder.resolve()) or path.parent == self._model.resolve().parent
        if relative.is_absolute() or ".." in relative.parts or not is_confined:
            raise ModelFileError(f"the side file {location!r} is outside the model's folder; move it there")
        if not path.is_file():
            raise ModelFileError(f"the side file {location!r}, which holds weights, is not in {folder}")
        if path not in self._side_files:
            self._side_files.add(path)
            self._budget.add_file(path.stat().st_size)
        return path
