"""What loading a model raises."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable


class ModelFileError(ValueError):
    """The file is no model, or is cut, damaged or past a limit."""


class UnsupportedModelError(ModelFileError, NotImplementedError):
    """The model is sound, but uses ops or options that Stridewise lacks."""


def refuse_unsupported(uses: Iterable[str]) -> None:
    """Raises one error that lists them all, if there are any. Give an item for each use."""
    if counts := Counter(uses):
        lines = [f"  {what}" + (f" ({n} uses)" if n > 1 else "") for what, n in sorted(counts.items())]
        raise UnsupportedModelError("\n".join(["the model uses what Stridewise doesn't implement:", *lines]))


def weights_only(kind: str) -> ModelFileError:
    return ModelFileError(
        f"this is {kind}: it holds weights but no graph. Read it with sw.load(), or export the model with "
        "torch.export.save, torch.jit.save or torch.onnx.export"
    )
