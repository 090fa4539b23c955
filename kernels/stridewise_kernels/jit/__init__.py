"""From a Python kernel to loaded machine code, by way of the disk cache."""
