"""A `.pt2` file's parameters, buffers and constants."""

from __future__ import annotations

import io
import json
from typing import Any

from stridewise.device import Device
from stridewise.interop.pytorch.archive import Archive
from stridewise.interop.pytorch.checkpoints import from_archive
from stridewise.interop.pytorch.storages import element_numbered, tensor_in
from stridewise.tensor import Tensor

STRIDED = 7
# Older versions keep them in files of `torch.save`.
_PICKLED = (
    "serialized_state_dict.pt",
    "serialized_constants.pt",
    "data/weights/model.pt",
    "data/constants/model.pt",
)


def read_json(archive: Archive, name: str) -> Any:
    data = archive.read(name)
    try:
        return json.loads(data)
    except ValueError as error:
        raise ValueError(f"{name} is damaged: {error}") from error


def _unpickled(archive: Archive, name: str, device: Device) -> Any:
    data = archive.read(name, is_parsed=False)
    return from_archive(Archive(io.BytesIO(data), archive.budget), device) if data else {}


def _described(meta: Any, storage: Tensor) -> Tensor:
    if meta["layout"] != STRIDED:
        raise NotImplementedError("it holds sparse tensors, which are not supported")
    shape, strides = ([item["as_int"] for item in meta[key]] for key in ("sizes", "strides"))
    element = element_numbered(meta["dtype"], "exported")
    return tensor_in(storage, element, meta["storage_offset"]["as_int"], shape, strides)


def read_weights(archive: Archive, device: Device) -> dict[str, Any]:
    weights = {}
    for name in filter(archive.__contains__, _PICKLED):
        weights.update(_unpickled(archive, name, device).items())
    storages: dict[str, Tensor] = {}
    for kind in ("weights", "constants"):
        if (listing := f"data/{kind}/model_{kind}_config.json") not in archive:
            continue
        for name, entry in read_json(archive, listing)["config"].items():
            path = f"data/{kind}/{entry['path_name']}"
            if entry["use_pickle"]:
                weights[name] = _unpickled(archive, path, device)
                continue
            if path not in storages:
                storages[path] = archive.read_storage(path).to(device)
            weights[name] = _described(entry["tensor_meta"], storages[path])
    return weights
