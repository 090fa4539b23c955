"""Lets a hot disc cool on a plate with cold edges. It is a NumPy program, but for the import.

python examples/heat.py [POINTS [STEPS]]    # by default 1000 points a side, and 500 steps
"""

import sys
import time

import numpy

import stridewise as np
from stridewise import compile

RATE = 0.2  # diffusivity * dt / dx², which is stable up to 0.25


def step(u):
    """Explicit Euler, with the five-point Laplacian."""
    laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
    u[1:-1, 1:-1] += RATE * laplacian


def solve(step, points, steps):
    y, x = np.mgrid[0 : 1 : points * 1j, 0 : 1 : points * 1j]
    u = np.full((points, points), 20, dtype=np.float32)
    u[np.hypot(x - 0.5, y - 0.5) < 0.2] = 100
    for _ in range(steps):
        step(u)
    return u


def main(points=1000, steps=500):
    global np
    ours, fused, plates = np, compile(step), []
    # Our first run of each kind also loads or compiles the kernels.
    for np, function in [(numpy, step), (ours, step), (ours, step), (ours, fused), (ours, fused)]:
        start = time.perf_counter()
        plates.append(solve(function, points, steps))
        name = "compiled" if function is fused else np.__name__
        print(f"{name:10} {time.perf_counter() - start:6.3f} s, mean {plates[-1].mean():.4f} degrees")
    return plates


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
