"""Attention on a GPU, which never stores more than one block of scores."""
