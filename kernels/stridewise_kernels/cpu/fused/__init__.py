"""Expressions with several stores and reductions, run a tile of rows at a time."""
