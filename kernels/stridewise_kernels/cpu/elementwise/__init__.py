"""Elementwise kernels: any expression over any strides, in forms that differ in how vectors are filled.

Nothing is read or written outside an operand, and an input may be the output itself.
"""
