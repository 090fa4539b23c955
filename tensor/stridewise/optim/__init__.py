"""Optimisers, under PyTorch's names. A step reads nothing on the host, so `sw.compile` can take it whole."""

from stridewise.optim import lr_scheduler
from stridewise.optim.adam import Adam, AdamW
from stridewise.optim.optimizer import Optimizer
from stridewise.optim.rmsprop import RMSprop
from stridewise.optim.scaling import GradScaler
from stridewise.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "GradScaler", "Optimizer", "RMSprop", "lr_scheduler"]
