"""Kernels that combine taps, for resizing, padding and pooling."""
