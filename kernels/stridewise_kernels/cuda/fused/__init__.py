"""Expressions with several stores and reductions, a row to each group of threads."""
