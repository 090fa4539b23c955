"""Stridewise timed beside NumPy and PyTorch. Nothing is imported here: see `cli.main`."""
