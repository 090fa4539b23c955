"""Reverse-mode differentiation."""

from stridewise.autograd.checking import GradcheckError, gradcheck
from stridewise.autograd.function import Function
from stridewise.autograd.functional import backward, grad
from stridewise.tape.modes import detect_anomaly, is_grad_enabled

__all__ = [
    "Function",
    "GradcheckError",
    "backward",
    "detect_anomaly",
    "grad",
    "gradcheck",
    "is_grad_enabled",
]
