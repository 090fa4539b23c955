"""Stridewise's kernels. They know addresses, shapes, strides and dtypes, never a tensor."""
