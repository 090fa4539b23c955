"""`sw.load_model`, which picks a reader by what a file holds, not by its name."""

from __future__ import annotations

import os
from importlib import import_module
from pathlib import Path

from stridewise.device import Device, resolve
from stridewise.models.calling import Contracts
from stridewise.models.errors import ModelFileError, weights_only
from stridewise.models.model import Model

_OTHER_FILES = {
    b"version https://git-lfs": "a Git LFS pointer to the model; fetch the model itself with `git lfs pull`",
    b"/annex/objects/": "a git-annex pointer to the model; fetch the model itself with `git annex get`",
    b"<": "a web page or other markup; download the file itself, not the page that shows it",
    b"{": "JSON, such as a model's configuration; give the .onnx, .pt or .pt2 file",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"\x89HDF": "an HDF5 (Keras) file; convert the model to ONNX",
    b"GGUF": "a GGUF file; use an ONNX export of the model",
    b"\x93NUMPY": "an array, not a model; read it with sw.load()",
}
_FLATBUFFERS = {b"TFL3": "TensorFlow Lite", b"ORTM": "ONNX Runtime", b"ET12": "ExecuTorch"}


def _reader_for(path: Path) -> str:
    if path.is_dir():
        raise IsADirectoryError(f"load_model: {path} is a folder; give the .onnx, .pt or .pt2 file in it")
    with path.open("rb") as file:
        head = file.read(64)
    if not head:
        raise ModelFileError("the file is empty")
    if head[8:9] == b"{" and head[4:8] == bytes(4):
        raise weights_only("a safetensors file")
    if head.startswith((b"PK", b"\x80")):
        return "pytorch"
    for start, what in _OTHER_FILES.items():
        if head.startswith(start):
            raise ModelFileError(f"this is {what}")
    if head[4:8] in _FLATBUFFERS:
        raise ModelFileError(f"this is in {_FLATBUFFERS[head[4:8]]}'s own format; use an ONNX export")
    # Protocol buffers have no magic number, but an ONNX model starts with its first field, the IR version.
    if head[0] != 0x08:
        raise ModelFileError("this is not an ONNX, TorchScript or torch.export file, or its start is damaged")
    return "onnx"


def load_model(
    path: str | os.PathLike[str], device: Device | None = None, *, contract: Contracts = None
) -> Model:
    """Read an ONNX, TorchScript or `torch.export` file as a callable model. Nothing in the file is executed.

    `contract` is a `sw.models.Contract`, or a list or a dict by name of them. What it states replaces what
    the file says of that input.
    """
    path, device = Path(path), resolve(device)
    try:
        reader = import_module(f"stridewise.models.{_reader_for(path)}")
        return Model(reader.read(path, device), device, contract)
    except ModelFileError as error:
        error.args = (f"{path}: {error}",)
        raise
