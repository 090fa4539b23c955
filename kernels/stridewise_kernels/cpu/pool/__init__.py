"""Pooling, which is resampling by windows, and the gradient of its maxima."""
