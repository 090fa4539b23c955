"""Ops from users' Python functions.

`interpreter` runs a function's bytecode on symbols, and so writes it down as an expression of the built-in
ops. Kernels are cached by their expressions, so no name or hash has to track what the function depends on;
`guards` only has to notice when the expression must be written again.
"""
