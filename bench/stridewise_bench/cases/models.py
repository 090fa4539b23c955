"""Whole networks, loaded from their exported files, beside ONNX Runtime and PyTorch."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from stridewise_bench.cases.case import Case, SetUp
from stridewise_bench.cases.operand import Operand, f32, i64
from stridewise_bench.libraries import Library
from stridewise_bench.networks import NETWORKS, build, export
from stridewise_bench.results import OURS
from stridewise_kernels import registry

_SHORTEST_TEXT = 8

NOTES = [
    "In `models`, PyTorch runs a frozen trace, and a U-Net's image is cropped to a multiple of 8. "
    "Convolutions count as direct ones, so Winograd's can pass the FMA limit.",
    "A call of a `new lengths` row is two texts, of 8 tokens up to the shape shown, whose lengths the "
    "loaded model has never seen. Its first call includes loading.",
]


def _fitted(network: str, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    if network != "unet":
        return list(arrays)
    return [np.ascontiguousarray(x[..., : x.shape[2] // 8 * 8, : x.shape[3] // 8 * 8]) for x in arrays]


def _ours(network: str, format: str, library: Library, *arrays: np.ndarray) -> Callable[[], Any]:
    model = library.module.load_model(export(network, format), library.device)
    return partial(model, *map(library.adopt, _fitted(network, arrays)))


def _onnxruntime(network: str, library: Library, *arrays: np.ndarray) -> Callable[[], Any]:
    inputs = dict(zip(NETWORKS[network].input_names, _fitted(network, arrays), strict=True))
    return partial(library.compile(export(network, "onnx")).run, None, inputs)


def _torch(network: str, library: Library, *arrays: np.ndarray) -> partial[Any]:
    torch, inputs = library.module, tuple(map(library.adopt, _fitted(network, arrays)))
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(build(network).to(inputs[0].device), inputs, check_trace=False)
        return partial(torch.jit.freeze(traced), *inputs)


def _reference(network: str, *arrays: np.ndarray) -> np.ndarray:
    torch = import_module("torch")
    with torch.no_grad():
        return build(network).double()(*map(torch.from_numpy, _fitted(network, arrays))).numpy()


@cache
def _flops(network: str, *shapes: tuple[int, ...]) -> int:
    """Of the products and direct convolutions. PyTorch counts attention's only in its plain form."""
    torch, attention = import_module("torch"), import_module("torch.nn.attention")
    counter = import_module("torch.utils.flop_counter").FlopCounterMode(display=False)
    module, inputs = (
        build(network).requires_grad_(False),
        _fitted(network, NETWORKS[network].inputs(shapes[0])),
    )
    with attention.sdpa_kernel(attention.SDPBackend.MATH), counter:
        module(*map(torch.from_numpy, inputs))
    return counter.get_total_flops()


def model(name: str, network: str, *operands: Operand, axes: str, format: str = "pt2") -> Case:
    spellings: dict[str, SetUp] = {
        OURS: partial(_ours, network, format),
        "onnxruntime": partial(_onnxruntime, network),
        "torch": partial(_torch, network),
    }
    return Case(
        name,
        operands,
        spellings,
        partial(_reference, network),
        axes,
        description=f"sw.load_model('{network}.{format}')({', '.join('ab'[: len(operands)])})",
        tolerance=1e-4,
        count_flops=partial(_flops, network),
    )


def images(name: str, network: str, batch: int, size: int, format: str = "pt2") -> Case:
    return model(name, network, f32(batch, 3, size, size), axes="n_hw", format=format)


def sentences(name: str, batch: int, length: int, format: str = "pt2") -> Case:
    ids, mask = i64(batch, length, low=1000, high=30000), i64(batch, length, low=1, high=2)
    return model(name, "minilm", ids, mask, axes="nt,nt", format=format)


def _length_pairs(longest: int) -> list[tuple[int, int]]:
    """Every length once, in pairs with one total, so that all calls have about the same work."""
    firsts = np.random.default_rng(0).permutation(range(_SHORTEST_TEXT, (_SHORTEST_TEXT + longest + 1) // 2))
    return [(first, _SHORTEST_TEXT + longest - first) for first in firsts.tolist()]


def _texts(arrays: Sequence[np.ndarray], length: int) -> list[np.ndarray]:
    return [x[:, :length].copy() for x in arrays]


def _text_runner(format: str, library: Library, arrays: Sequence[np.ndarray]) -> Callable[..., Any]:
    if library.name == "torch":
        return _torch("minilm", library, *arrays).func
    if library.name == OURS:
        registry.notify()  # which drops every plan
        model: Callable[..., Any] = library.module.load_model(export("minilm", format), library.device)
        model(*map(library.adopt, _texts(arrays, _SHORTEST_TEXT - 1)))  # a model traces its first call
        return model
    session, names = library.compile(export("minilm", "onnx")), NETWORKS["minilm"].input_names
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))[0]


def _stream(format: str, library: Library, *arrays: np.ndarray) -> Callable[[], Any]:
    pairs = [[_texts(arrays, length) for length in pair] for pair in _length_pairs(arrays[0].shape[1])]

    def results() -> Iterator[list[Any]]:
        while True:  # once the lengths run out, a model is loaded that has seen none of them
            run = _text_runner(format, library, arrays)
            for pair in pairs:
                yield [run(*map(library.adopt, inputs)) for inputs in pair]

    stream = results()
    for _ in pairs if library.name == OURS else ():  # compiles the kernels
        next(stream)
    return partial(next, stream)


def _first_pair(*arrays: np.ndarray) -> list[np.ndarray]:
    return [_reference("minilm", *_texts(arrays, length)) for length in _length_pairs(arrays[0].shape[1])[0]]


def changing_lengths(format: str) -> Case:
    case = sentences(f"MiniLM new lengths from .{format}", 1, 71, format)
    return replace(
        case,
        spellings=dict.fromkeys(case.spellings, partial(_stream, format)),
        reference=_first_pair,
        description=f"[sw.load_model('minilm.{format}')(a[:, :n], b[:, :n]) for n in two_new_lengths]",
        count_flops=None,
    )


CASES = [
    model("MLP", "mlp", f32(1, 4), axes="n_"),
    images("ResNet-18 batch 1", "resnet18", 1, 224),
    images("ResNet-18 batch 8", "resnet18", 8, 224),
    sentences("MiniLM 1x16", 1, 16),
    sentences("MiniLM 8x128", 8, 128),
    images("U-Net tile", "unet", 1, 256),
]

WIDE = [
    model("MLP batch 1000", "mlp", f32(1000, 4), axes="n_"),
    images("MobileNet", "mobilenet", 1, 224),
    model("transformer block", "transformer", f32(4, 128, 256), axes="nt_"),
    *(images(f"ResNet-18 from .{format}", "resnet18", 1, 224, format) for format in ("pt", "onnx")),
    *(sentences(f"MiniLM 2x48 from .{format}", 2, 48, format) for format in ("pt", "onnx")),
    *map(changing_lengths, ("pt2", "onnx")),
]
