"""What PyTorch's file formats share: a zip archive, pickles and raw storages. None of it needs PyTorch."""
