"""The layers, which `stridewise.nn` gathers."""
