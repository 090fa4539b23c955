"""Models that were exported from other frameworks, run on our kernels."""

from stridewise.models.contracts import Contract
from stridewise.models.errors import ModelFileError, UnsupportedModelError
from stridewise.models.model import Model

__all__ = ["Contract", "Model", "ModelFileError", "UnsupportedModelError"]
