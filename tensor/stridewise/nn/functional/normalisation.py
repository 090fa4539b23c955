"""Norms and softmax."""

__all__: list[str] = []
