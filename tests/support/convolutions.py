"""Convolutions by their definition, and ways to steer and check the kernels."""

import numpy as np

from stridewise.nn.functional.convolution import (
    Convolution,
    conv_input_gradient,
    conv_weight_gradient,
    convolve,
)
from stridewise_kernels.cpu.conv import costs, variants
from support.arrays import Arrangement, Guarded, launched, read
from support.gpu import replanned

METHODS = ["planes", "pixels", "winograd2", "winograd4"]


def options_for(rank, stride=1, padding=0, dilation=1, groups=1):
    stride, dilation = ((each,) * rank if isinstance(each, int) else each for each in (stride, dilation))
    return Convolution(
        stride, ((padding, padding),) * rank if isinstance(padding, int) else padding, dilation, groups
    )


def noise(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, "float32")


def channels_last(ndim):
    return Arrangement((0, *range(2, ndim), 1))


class Exact:
    """The `result` and the gradients in float64, as a matrix product for each tap."""

    def __init__(self, x, weight, options):
        self.options, self.weight, self.shape = options, weight.astype("float64"), x.shape
        self.x = np.pad(x.astype("float64"), [(0, 0), (0, 0), *np.maximum(options.padding, 0)])
        axes = zip(x.shape[2:], weight.shape[2:], *options[:3], strict=True)
        self.sizes = [(extent + sum(pad) - (taps - 1) * d - 1) // s + 1 for extent, taps, s, pad, d in axes]
        total = sum(filters @ self.grouped(self.x[reads]) for _, filters, reads in self.taps())
        self.result = total.reshape(len(x), -1, *self.sizes)

    def grouped(self, images):
        return images.reshape(len(images), self.options.groups, -1, np.prod(self.sizes))

    def taps(self):
        """Each one's index, its matrices, and the part of the padded x that it reads."""
        stride, padding, dilation, groups = self.options
        for tap in np.ndindex(*self.weight.shape[2:]):
            starts = [
                t * d - min(before, 0) for t, d, (before, _) in zip(tap, dilation, padding, strict=True)
            ]
            reads = [
                slice(at, at + (n - 1) * s + 1, s)
                for at, n, s in zip(starts, self.sizes, stride, strict=True)
            ]
            yield (
                (..., *tap),
                self.weight[(..., *tap)].reshape(groups, -1, self.weight.shape[1]),
                (..., *reads),
            )

    def gradients(self, gradient):
        """Of x and of the weight."""
        of_x, of_weight, gradient = (
            np.zeros_like(self.x),
            np.zeros_like(self.weight),
            self.grouped(gradient.astype("float64")),
        )
        for tap, filters, reads in self.taps():
            of_x[reads] += (filters.mT @ gradient).reshape(len(of_x), -1, *self.sizes)
            of_weight[tap] = (gradient @ self.grouped(self.x[reads]).mT).sum(0).reshape(of_weight.shape[:2])
        starts = [max(before, 0) for before, _ in self.options.padding]
        return of_x[
            (..., *[slice(at, at + n) for at, n in zip(starts, self.shape[2:], strict=True)])
        ], of_weight


def forced(method):
    """Makes the CPU use a method wherever it can."""
    fastest, fastest_gradient = variants.method_for, variants.gradient_method_for

    def choose(conv, is_packed):
        if method.startswith("depthwise"):
            can = conv.is_depthwise and variants.depthwise.takes(conv, method == "depthwise_planes")
        else:
            can = (
                int(method[-1]) in costs.winograd_sides(conv)
                if "winograd" in method
                else method == "planes" or not conv.is_depthwise
            )
        return method if can else fastest(conv, is_packed)

    def choose_for_gradient(conv):
        can = {
            "pixels": True,
            "planes": conv.filters <= costs.lanes_of(conv.dtype),
            "winograd4": costs.has_winograd_gradient(conv),
        }
        return method if can.get(method) else fastest_gradient(conv)

    return replanned(variants, method_for=choose, gradient_method_for=choose_for_gradient)


def check_all(x_shape, weight_shape, keywords, device, arrange):
    """Checks a convolution and both gradients, and names the kernel of the first."""
    ndim = len(x_shape)
    options = options_for(ndim - 2, **keywords)
    x, weight = (
        Guarded(noise(shape, i), device, arrange(ndim)) for i, shape in enumerate((x_shape, weight_shape))
    )
    exact, bias = Exact(x.array, weight.array, options), Guarded(noise(weight_shape[:1], 2), device)
    gradient = Guarded(noise(exact.result.shape, 3), device, arrange(ndim))
    result, (name,) = launched(convolve, x.tensor, weight.tensor, bias.tensor, options)
    found = (
        result,
        conv_input_gradient(gradient.tensor, weight.tensor, x_shape, options),
        conv_weight_gradient(gradient.tensor, x.tensor, weight_shape, options),
    )
    wanted = exact.result + bias.array.reshape(-1, *[1] * (ndim - 2)), *exact.gradients(gradient.array)
    for tensor, expected in zip(found, wanted, strict=True):
        assert tensor.shape == expected.shape
        np.testing.assert_allclose(read(tensor), expected, rtol=0, atol=1e-5 * np.abs(expected).max())
    return name
