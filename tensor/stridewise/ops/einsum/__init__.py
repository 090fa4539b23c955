"""Sums of products over named axes: `einsum`, and the products that are special cases of it."""
