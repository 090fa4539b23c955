"""Attention on the CPU, which never stores more than one block of scores."""
