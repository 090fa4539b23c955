"""Calls of the norms, each as a function of a `functional` module and its tensors, and with their shapes."""

import numpy as np

IMAGE, CHANNELS = (3, 6, 4, 5), (6,)

CASES = {
    "layer": (lambda f, x, w, b: f.layer_norm(x, (4, 5), w, b), [IMAGE, (4, 5), (4, 5)]),
    "layer, bare": (lambda f, x: f.layer_norm(x, (3,), eps=0.1), [(11, 3)]),
    "rms": (lambda f, x, w: f.rms_norm(x, (19,), w), [(4, 19), (19,)]),
    "group": (lambda f, x, w, b: f.group_norm(x, 2, w, b), [IMAGE, CHANNELS, CHANNELS]),
    "instance": (lambda f, x, w: f.instance_norm(x, weight=w), [IMAGE, CHANNELS]),
    "batch": (lambda f, x, w, b: f.batch_norm(x, None, None, w, b, True), [IMAGE, CHANNELS, CHANNELS]),
    "batch, inference": (
        lambda f, x, w, b: f.batch_norm(x, *_statistics(x), w, b),
        [IMAGE, CHANNELS, CHANNELS],
    ),
    "softmax": (lambda f, x: f.softmax(x, 1), [IMAGE]),
    "log_softmax": (lambda f, x: f.log_softmax(x, -1), [(4, 19)]),
    "normalize": (lambda f, x: f.normalize(x), [IMAGE]),
    "normalize, under eps": (lambda f, x: f.normalize(x, dim=-1, eps=4.5), [(4, 19)]),
    "normalize, 1-norm": (lambda f, x: f.normalize(x, 1, (0, 1)), [(4, 19)]),
}


def _statistics(x):
    means, variances = x.detach()[0, :, 0, 0] * 0, x.detach()[0, :, 0, 0] * 0
    for channel in range(6):
        means[channel], variances[channel] = channel - 2, channel + 0.5
    return means, variances


def arrays(shapes, dtype="float64"):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]
