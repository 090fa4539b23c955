"""A network's exported files, which are cached because exporting takes up to a minute."""

import hashlib
import os
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

from stridewise_bench.networks.catalogue import NETWORKS, Network, build

FORMATS = ("pt", "pt2", "onnx")
"""Traced TorchScript, `torch.export` and ONNX, by their files' suffixes."""


def export(name: str, format: str, *, pretrained: bool = False, folder: str | Path | None = None) -> Path:
    """The path of a network's file, which takes any batch size, and any image size or sequence length.

    It is kept under `folder`, else `STRIDEWISE_EXPORTS_DIR`, else the user's cache folder.
    """
    import platformdirs

    if format not in FORMATS:
        raise ValueError(f"the formats are {', '.join(FORMATS)}, not {format!r}")
    folder = (
        folder
        or os.environ.get("STRIDEWISE_EXPORTS_DIR")
        or platformdirs.user_cache_path("stridewise-exports")
    )
    path = Path(folder, _fingerprint(), f"{name}{'-pretrained' * pretrained}.{format}")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as staging, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            _write(build(name, pretrained=pretrained), NETWORKS[name], Path(staging, path.name))
            # The model's own file comes last, so that whoever finds it finds its side file too.
            for file in sorted(Path(staging).iterdir(), key=lambda file: file.name == path.name):
                file.replace(path.parent / file.name)
    return path


def _fingerprint() -> str:
    """Changes whenever `build` could give other weights than an older export holds."""
    definitions = Path(__file__).with_name("definitions.py").read_bytes()
    return hashlib.sha256(definitions + version("torch").encode()).hexdigest()[:8]


def _write(module: Any, network: Network, path: Path) -> None:
    import torch

    inputs = tuple(map(torch.from_numpy, network.inputs()))
    if path.suffix == ".pt":
        with torch.no_grad():
            torch.jit.trace(module, inputs, check_trace=False).save(path)
        return
    shapes = [dict.fromkeys(network.dynamic, torch.export.Dim.DYNAMIC)] * len(inputs)
    if path.suffix == ".pt2":
        torch.export.save(torch.export.export(module, inputs, dynamic_shapes=shapes), path)
    else:
        names = {"input_names": network.input_names, "output_names": ["y"]}
        torch.onnx.export(
            module, inputs, path, dynamic_shapes=[network.dynamic] * len(inputs), verbose=False, **names
        )
