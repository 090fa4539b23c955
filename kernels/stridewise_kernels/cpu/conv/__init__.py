"""Convolutions. A task stages a patch of x in scratch, multiplies it, and finishes the sums from there."""
