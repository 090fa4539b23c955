"""Convolutions as matrix products whose left operand is gathered from x, and never stored."""
