"""Ordinary NumPy programs, each run from one source with either library as its `np`.

They are written as people write them, with no care for speed. Each names its dtypes or takes them from its
input, so that both libraries compute in the same precision.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy

from stridewise_bench.cases.case import Case
from stridewise_bench.cases.operand import Operand, f32, f64, i64, mask, u8
from stridewise_bench.libraries import Library
from stridewise_bench.results import OURS

NOTES = ["Programs: one source runs eagerly under both libraries, with the same dtypes."]


def heat(np: Any, plate: Any) -> Any:
    u = plate.copy()
    for _ in range(20):
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        u[1:-1, 1:-1] += 0.2 * laplacian
    return u


def mandelbrot(np: Any, rows: Any, columns: Any) -> Any:
    x = np.linspace(-2, 0.6, len(columns), dtype=np.float64)
    y = np.linspace(-1.2, 1.2, len(rows), dtype=np.float64)
    c = x[None, :] + 1j * y[:, None]
    z = np.zeros_like(c)
    escape = np.zeros(c.shape, dtype=int)
    for i in range(25):
        inside = np.abs(z) <= 2
        z[inside] = z[inside] ** 2 + c[inside]
        escape[inside] = i
    return escape


def pagerank(np: Any, sources: Any, targets: Any) -> Any:
    n = len(sources) // 10
    sources, targets = sources % n, targets % n
    degree = np.bincount(sources, minlength=n)
    rank = np.full(n, 1 / n, dtype=np.float64)
    for _ in range(10):
        share = rank / np.maximum(degree, 1)
        received = np.bincount(targets, weights=share[sources], minlength=n)
        rank = 0.15 / n + 0.85 * (received + rank[degree == 0].sum() / n)
    return rank


def nearest_neighbours(np: Any, train: Any, test: Any, labels: Any) -> Any:
    distances = np.sqrt((test**2).sum(axis=1)[:, None] + (train**2).sum(axis=1) - 2 * test @ train.T)
    nearest = np.argpartition(distances, 5, axis=1)[:, :5]
    return np.array([np.bincount(votes).argmax() for votes in labels[nearest]])


def life(np: Any, start: Any) -> Any:
    board = start.astype(np.uint8)
    for _ in range(20):
        neighbours = sum(
            np.roll(np.roll(board, i, axis=0), j, axis=1) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j
        )
        board = ((neighbours == 3) | ((board == 1) & (neighbours == 2))).astype(np.uint8)
    return board


def n_body(np: Any, start: Any, mass: Any) -> Any:
    position, velocity = start.copy(), np.zeros_like(start)
    for _ in range(5):
        offset = position[None, :, :] - position[:, None, :]
        distance = np.sqrt(np.sum(offset**2, axis=-1) + 0.01)
        velocity += 0.001 * np.sum(mass[None, :, None] * offset / distance[:, :, None] ** 3, axis=1)
        position += 0.001 * velocity
    return position, velocity


def black_scholes(np: Any, price: Any, strike: Any, years: Any) -> Any:
    def normal_cdf(d: Any) -> Any:
        k = 1 / (1 + 0.2316419 * np.abs(d))
        series = k * (0.3193815 + k * (-0.3565638 + k * (1.781478 + k * (-1.821256 + k * 1.330274))))
        tail = np.exp(-0.5 * d**2) / np.sqrt(2 * np.pi) * series
        return np.where(d > 0, 1 - tail, tail)

    rate, volatility = 0.02, 0.3
    d1 = (np.log(price / strike) + (rate + 0.5 * volatility**2) * years) / (volatility * np.sqrt(years))
    d2 = d1 - volatility * np.sqrt(years)
    return price * normal_cdf(d1) - strike * np.exp(-rate * years) * normal_cdf(d2)


def logistic_regression(np: Any, features: Any, labels: Any) -> Any:
    x = (features - features.mean(axis=0)) / features.std(axis=0)
    y = labels.astype(np.float64)
    weights, bias, losses = np.zeros(x.shape[1], dtype=np.float64), 0.0, []
    for _ in range(30):
        p = 1 / (1 + np.exp(-(x @ weights + bias)))
        losses.append(-np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)))
        weights -= 0.5 * x.T @ (p - y) / len(y)
        bias -= 0.5 * np.mean(p - y)
    return weights, np.array(losses)


def equalise_histogram(np: Any, image: Any) -> Any:
    counts, _ = np.histogram(image.flatten(), 256, (0, 256))
    cdf = counts.cumsum()
    table = np.round((cdf - cdf.min()) * 255 / (cdf.max() - cdf.min())).astype(np.uint8)
    return table[image]


def conjugate_gradient(np: Any, b: Any) -> Any:
    def laplacian(u: Any) -> Any:
        padded = np.pad(u, 1)
        return 4 * u - padded[2:, 1:-1] - padded[:-2, 1:-1] - padded[1:-1, 2:] - padded[1:-1, :-2]

    x, r, p = np.zeros_like(b), b.copy(), b.copy()
    residual = np.vdot(r, r)
    for _ in range(25):
        ap = laplacian(p)
        alpha = residual / np.vdot(p, ap)
        x += alpha * p
        r -= alpha * ap
        previous, residual = residual, np.vdot(r, r)
        if np.sqrt(residual) < 1e-10:
            break
        p = r + residual / previous * p
    return x


def monte_carlo(np: Any, prices: Any) -> Any:
    """An Asian option. The libraries' streams may differ, so the answers agree only statistically."""
    steps, dt = 50, 1 / 50
    shocks = np.random.default_rng(0).standard_normal((len(prices), steps), dtype=np.float64)
    paths = prices[:, None] * np.exp(np.cumsum((0.05 - 0.5 * 0.2**2) * dt + 0.2 * dt**0.5 * shocks, axis=1))
    return np.exp(-0.05) * np.maximum(paths.mean(axis=1) - 80, 0).mean()


def moving_average(np: Any, returns: Any) -> Any:
    prices = 100 + np.cumsum(returns)
    fast = np.convolve(prices, np.ones(20, dtype=np.float64) / 20, mode="valid")
    sums = np.cumsum(np.insert(prices, 0, 0))
    slow = (sums[200:] - sums[:-200]) / 200
    position = np.sign(fast[-len(slow) :] - slow)
    return fast, slow, np.sum(position[:-1] * np.diff(prices[-len(slow) :]))


def sobel(np: Any, photo: Any) -> Any:
    grey = np.dot(photo[..., :3], np.array([0.299, 0.587, 0.114], dtype=np.float64))
    kernel = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    padded, (height, width) = np.pad(grey, 1, mode="edge"), grey.shape
    gx, gy = np.zeros_like(grey), np.zeros_like(grey)
    for i in range(3):
        for j in range(3):
            window = padded[i : i + height, j : j + width]
            gx += kernel[i, j] * window
            gy += kernel[j, i] * window
    magnitude = np.hypot(gx, gy)
    return magnitude / magnitude.max(), np.arctan2(np.abs(gy), np.abs(gx) + 1)


def _program(function: Callable[..., Any], axes: str, *operands: Operand, tolerance: float = 1e-7) -> Case:
    def set_up(library: Library, *arrays: numpy.ndarray) -> Callable[[], Any]:
        return partial(function, library.module, *map(library.adopt, arrays))

    return Case(
        function.__name__.replace("_", " "),
        operands,
        dict.fromkeys([OURS, "numpy"], set_up),
        partial(function, numpy),
        axes,
        reads=0,
        description=f"{function.__name__}(np, ...)",
        tolerance=tolerance,
    )


_LINKS = i64(1_000_000, low=0, high=2**40)
_PRICES = f64(500_000, low=10, high=50)

CASES = [
    _program(heat, "hw", f32(1000, 1000, low=0, high=100), tolerance=1e-5),
    _program(mandelbrot, "h,w", u8(400), u8(600)),
    _program(pagerank, "e,e", _LINKS, _LINKS),
    _program(nearest_neighbours, "nd,md,n", f64(5000, 32), f64(500, 32), i64(5000, low=0, high=10)),
    _program(life, "hw", mask(1000, 1000)),
    _program(n_body, "nd,n", f64(500, 3), f64(500, low=0.1)),
    _program(black_scholes, "n,n,n", _PRICES, _PRICES, f64(500_000, low=0.25, high=5)),
    _program(logistic_regression, "nd,n", f64(20_000, 30), mask(20_000)),
    _program(equalise_histogram, "hw", u8(1500, 2000, low=40, high=180)),
    _program(conjugate_gradient, "hw", f64(500, 500)),
    _program(monte_carlo, "n", f64(50_000, low=95, high=105), tolerance=1e-2),
    _program(moving_average, "n", f64(1_000_000, low=-0.01, high=0.01), tolerance=1e-5),
    _program(sobel, "hwc", u8(720, 1280, 3)),
]
