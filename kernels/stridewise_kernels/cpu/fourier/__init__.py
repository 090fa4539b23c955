"""Fourier transforms of many lines at once."""
