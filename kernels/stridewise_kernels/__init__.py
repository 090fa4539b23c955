"""Stridewise's kernels. They know addresses, shapes, strides and dtypes, never a tensor."""

# First, so that it sees the files as the other modules will.
from stridewise_kernels import sources as sources
