"""A GPU made of CPU code, which runs the real kernels with every access and every barrier checked."""
