"""The `gpu-check` command: whether the GPU kernels are right on this machine, and how fast."""
