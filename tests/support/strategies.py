"""Hypothesis strategies for shapes and layouts."""

from hypothesis import strategies as st

from support.arrays import Arrangement, guarded

_SIZES = st.sampled_from([3, 2, 1, 5, 4, 7, 1, 2, 3, 17, 0])


def shapes(least_axes=0, most_axes=4):
    return st.lists(_SIZES, min_size=least_axes, max_size=most_axes).map(tuple)


@st.composite
def arrangements(draw, ndim, writeable=False):
    step = st.sampled_from([1, 1, 1, -1, 2, -3] + ([] if writeable else [0]))
    order = tuple(draw(st.permutations(range(ndim))))
    return Arrangement(order, tuple(draw(step) for _ in range(ndim)), draw(st.sampled_from([0, 0, 3])))


@st.composite
def operands(draw, dtype, device, shape=None, writeable=False):
    """A `Guarded` that may be permuted, stepped, flipped, padded, broadcast or empty."""
    shape = draw(shapes()) if shape is None else shape
    return guarded(shape, dtype, device, draw(arrangements(len(shape), writeable)), draw(st.integers(0, 99)))


@st.composite
def broadcastable_to(draw, shape):
    kept = shape[draw(st.integers(0, len(shape))) :]
    return tuple(draw(st.sampled_from([size, size, 1])) for size in kept)


def axes_of(ndim):
    """None, one axis or a tuple of them, counted from either end."""
    if not ndim:
        return st.sampled_from([None, ()])
    axis = st.integers(-ndim, ndim - 1)
    return st.none() | axis | st.lists(axis, unique_by=lambda i: i % ndim).map(tuple)
