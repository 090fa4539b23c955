"""Reverse-mode differentiation."""

from stridewise.autograd.checking import GradcheckError, gradcheck
from stridewise.autograd.function import Function
from stridewise.autograd.functional import backward, grad
from stridewise.autograd.precision import autocast_state
from stridewise.tape.leaves import gradient_of, set_gradient
from stridewise.tape.modes import detect_anomaly, is_grad_enabled, observing

__all__ = [
    "Function",
    "GradcheckError",
    "autocast_state",
    "backward",
    "detect_anomaly",
    "grad",
    "gradcheck",
    "gradient_of",
    "is_grad_enabled",
    "observing",
    "set_gradient",
]
