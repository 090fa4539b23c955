"""The functions behind the layers, with PyTorch's names, argument order and options."""

from stridewise.nn.functional.activations import *
from stridewise.nn.functional.attention import *
from stridewise.nn.functional.convolution import *
from stridewise.nn.functional.dense import *
from stridewise.nn.functional.losses import *
from stridewise.nn.functional.normalisation import *
from stridewise.nn.functional.padding import *
from stridewise.nn.functional.pooling import *
from stridewise.nn.functional.regularisation import *
from stridewise.nn.functional.resampling import *
from stridewise.nn.functional.shuffling import *
