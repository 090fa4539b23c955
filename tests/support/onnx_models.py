"""Small ONNX models for tests: the committed exports, and graphs written in ONNX's text syntax."""

from pathlib import Path

import numpy as np
import onnx

import stridewise as sw

FILES = Path(__file__).parents[1] / "models" / "onnx_files"


def sample(name):
    """An export's inputs by name, and PyTorch's answers."""
    with np.load(FILES / f"{name}.npz") as arrays:
        inputs = {key: x for key, x in arrays.items() if not key.startswith("answer")}
        return inputs, [x for key, x in arrays.items() if key not in inputs]


def parsed(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n{text}')


def loaded(folder, model, device=None, **options):
    path = folder / "model.onnx"
    path.write_bytes((parsed(model) if isinstance(model, str) else model).SerializeToString())
    return sw.load_model(path, device, **options)


def kernels_of(model, *inputs):
    model(*inputs)
    return [launch.kernel for launch in sw.explain(model, *inputs).launches]
