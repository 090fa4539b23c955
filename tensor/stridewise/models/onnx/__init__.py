"""The ONNX reader. The `onnx` package parses the file and knows the schemas; it runs nothing."""

from __future__ import annotations

from pathlib import Path

from stridewise.device import Device
from stridewise.models.errors import ModelFileError
from stridewise.models.limits import Budget
from stridewise.models.program import Program

_MOST_FILE_BYTES = 2**31  # protobuf's own limit


def read(path: Path, device: Device) -> Program:
    try:
        import onnx
        from google.protobuf.message import DecodeError
    except ImportError as error:
        raise ImportError(
            "load_model: ONNX files need the onnx package; in a clone, run pip install '.[onnx]'"
        ) from error
    from stridewise.models.onnx.graphs import Translator
    from stridewise.models.onnx.weights import WeightReader

    if (size := path.stat().st_size) > _MOST_FILE_BYTES:
        raise ModelFileError("an ONNX file can't exceed 2 GiB; save it with the weights in a side file")
    try:
        model = onnx.ModelProto.FromString(path.read_bytes())
    except (DecodeError, UnicodeDecodeError) as error:
        raise ModelFileError("the ONNX file is cut short or damaged; download or export it again") from error
    budget = Budget(size)
    return Translator(model, WeightReader(path, budget), budget, device).program()
