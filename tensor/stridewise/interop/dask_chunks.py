"""Importing this tells Dask that it may wrap tensors, so `dask_array + tensor` is Dask's to compute."""

from dask.array.chunk_types import register_chunk_type

from stridewise import dispatch

register_chunk_type(dispatch.tensor_class)
