"""Random programs of views and writes: each gives the gradient that finite differences do, or raises."""

import random

import numpy as np

import stridewise as sw

VIEWS = [
    lambda x: x.T,
    lambda x: x.flip(0),
    lambda x: x[1:] if len(x) > 1 else x[:],
    lambda x: x[:, ::2],
    lambda x: x.diagonal()[None],
    lambda x: x.reshape(1, -1),
    lambda x: x[:1].expand(2, -1),
    lambda x: x * 0.5,
    lambda x: x.tanh(),
]
WRITES = [
    lambda x, y: x.add_(y),
    lambda x, y: x.mul_(y),
    lambda x, y: x.copy_(y),
    lambda x, y: x.tanh_(),
    lambda x, y: x.fill_(0.5),
    lambda x, y: sw.sin(y, out=x),
    lambda x, y: x.__setitem__([0, 0], y[:1]),
]


def program(seed, a, b, device):
    rng = random.Random(seed)
    values = [a * 1, b * 1, sw.ones((3, 3), sw.float64, device=device)]
    for _ in range(10):
        x, y = rng.choice(values), rng.choice(values)
        if rng.random() < 0.55:
            values.append(rng.choice(VIEWS)(x))
        elif x.flags.writeable:
            rows, columns = map(min, x.shape, y.shape)
            rng.choice(WRITES)(x if x.shape == (rows, columns) else x[:rows, :columns], y[:rows, :columns])
    return sum((x * sw.arange(1, x.size + 1, device=device).reshape(x.shape)).sum() for x in values)


def test_random_views_and_writes(device):
    start, direction = np.random.default_rng(0).uniform(-1, 1, (2, 2, 3, 3))
    count, refused = 60 if device == "emulator" else 300, 0
    for seed in range(count):
        x = sw.asarray(start, device=device, requires_grad=True)
        try:
            program(seed, *x, device).backward()
        except RuntimeError as error:
            assert "changed in place" in str(error)
            refused += 1
            continue
        ahead, behind = (
            program(seed, *sw.asarray(start + step * direction, device=device), device).item()
            for step in (1e-6, -1e-6)
        )
        found = 0 if x.grad is None else (x.grad.cpu().numpy() * direction).sum()
        np.testing.assert_allclose(
            found, (ahead - behind) / 2e-6, rtol=1e-6, atol=1e-6, err_msg=f"seed {seed}"
        )
    assert refused < count / 2
