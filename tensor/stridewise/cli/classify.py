"""The likeliest classes of images, by a model file or by a pretrained ResNet."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import stridewise as sw
from stridewise.data import vision
from stridewise.device import Device, resolve
from stridewise.models import Contract, Model
from stridewise.models.resnet import resnet
from stridewise_kernels.cuda.devices import CudaUnavailableError

_WEIGHTS = "timm/resnet18.a1_in1k", "model.safetensors"
_IMAGENET_LABELS, _IMAGENET_CLASSES = ("microsoft/resnet-50", "config.json"), 1000
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SIZE, _CROPPED_SHARE = 224, 0.875


def _fetched(repository: str, name: str) -> Path:
    """From Hugging Face's cache if it is there, so that only the first run needs the network."""
    try:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    except ImportError as error:
        raise ImportError(
            f"fetching {repository} needs huggingface_hub; in a clone, run pip install '.[hub]'"
        ) from error
    cached = try_to_load_from_cache(repository, name)
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, name))
    except Exception as error:  # the kinds depend on which HTTP client its version uses
        raise OSError(f"can't fetch {name} of {repository} from Hugging Face: {error}") from error


def _names_in_json(text: str, path: Path) -> list[object]:
    try:
        names = json.loads(text)
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    if isinstance(names, dict):
        names = names.get("id2label", names)
    if isinstance(names, dict) and names.keys() == set(map(str, range(len(names)))):
        names = [names[str(number)] for number in range(len(names))]
    if not isinstance(names, list):
        raise ValueError(f"{path} must hold a list of names, or an id2label table from 0 up")
    # Keras's imagenet_class_index.json has an id and a name for each class.
    return [name[-1] if isinstance(name, list) and name else name for name in names]


def _read_labels(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it so") from error
    names = _names_in_json(text, path) if path.suffix.lower() == ".json" else text.rstrip().split("\n")
    for number, name in enumerate(names):
        if not isinstance(name, str | int) or not str(name).strip():
            raise ValueError(f"{path}: class {number}, counting from 0, has {name!r} in place of a name")
    return [" ".join(str(name).split()) for name in names]


def _default_labels(count: int) -> list[str]:
    if count == _IMAGENET_CLASSES:
        try:
            return _read_labels(_fetched(*_IMAGENET_LABELS))
        except (ImportError, OSError) as error:
            print(f"stridewise classify: classes are shown by number: {error}", file=sys.stderr)
    return [f"class {i}" for i in range(count)]


def _complain(error: Exception) -> None:
    message = str(error)
    if isinstance(error, OSError) and error.filename:
        message = f"can't read {str(error.filename)!r}: {error.strerror}"
    print(f"stridewise classify: {message}", file=sys.stderr)


def _input_contract(model: Model) -> Contract:
    return next(iter(model.inputs.values()), None) or Contract()


def _preparation(contract: Contract) -> vision.Compose:
    """ImageNet's, at the model's own size if it has one."""
    if contract.dtype is not None and not sw.isdtype(contract.dtype, "real floating"):
        raise TypeError(f"the model takes {contract.dtype}, but images are given as normalised floats")
    sizes = contract.shape[2:] if contract.shape and len(contract.shape) == 4 else (None, None)
    height, width = (size if isinstance(size, int) else _SIZE for size in sizes)
    resize = vision.Resize(round(max(height, width) / _CROPPED_SHARE), "bicubic")
    crop = vision.CenterCrop((height, width))
    return vision.Compose([resize, crop, vision.ToTensor(), vision.Normalize(_MEAN, _DEVIATION)])


def _probabilities(model: Model, image: sw.Tensor) -> sw.Tensor:
    result = model(image[None].to(model.device, _input_contract(model).dtype))
    while isinstance(result, tuple | list | dict) and result:
        result = next(iter(result.values() if isinstance(result, dict) else result))
    if not isinstance(result, sw.Tensor) or not 1 < result.size == max(result.shape, default=0):
        raise ValueError(f"the model gives {getattr(result, 'shape', result)}, not one score for each class")
    scores = result.cpu().reshape(-1).astype(sw.float32)
    if scores.isnan().any():
        raise ValueError("the model's scores hold NaN")
    has_own_softmax = scores.min().item() >= 0 and abs(scores.sum().item() - 1) < 1e-3
    return scores if has_own_softmax else scores.softmax()


def _classify(images: Sequence[Path], model: Model, labels: list[str] | None, top: int) -> int:
    prepare, status = _preparation(_input_contract(model)), 0
    for path in images:
        try:
            image = vision.read_image(path)
        except OSError as error:
            _complain(error)
            status = 1
            continue
        shares = _probabilities(model, prepare(image)).tolist()
        labels = _default_labels(len(shares)) if labels is None else labels
        if len(labels) != len(shares):
            raise ValueError(f"there are {len(labels)} labels, but the model has {len(shares)} classes")
        print(path)
        for i in sorted(range(len(shares)), key=shares.__getitem__, reverse=True)[:top]:
            print(f"  {shares[i]:6.1%}  {labels[i]}")
    return status


def run(
    images: Sequence[Path], model_file: Path | None, label_file: Path | None, top: int, device: Device
) -> int:
    try:
        if top < 1:
            raise ValueError(f"--top must be at least 1, not {top}")
        labels, device = _read_labels(label_file) if label_file else None, resolve(device)
        model = (
            sw.load_model(model_file, device) if model_file else resnet(sw.load(_fetched(*_WEIGHTS)), device)
        )
        return _classify(images, model, labels, top)
    except BrokenPipeError:
        raise
    except (
        OSError,
        ImportError,
        ValueError,
        TypeError,
        IndexError,
        NotImplementedError,
        CudaUnavailableError,
    ) as error:
        _complain(error)
        return 1
