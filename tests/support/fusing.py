"""Builds a fused expression while eager ops compute what it should give."""

import numpy as np

import stridewise as sw
from stridewise.dtypes import element_of
from stridewise_kernels import registry
from stridewise_kernels.dtypes import float64
from stridewise_kernels.expr import Builder
from stridewise_kernels.plan.fused import plan_fused
from support.arrays import PLAIN, Guarded, read, wide


class Program:
    """Each method gives a node. The eager ops run on the CPU where they can."""

    def __init__(self, shape, axes, device):
        self.shape, self.axes, self.device = shape, tuple(axes), device
        self.builder, self.eager = Builder(), {}
        self.strides, self.arguments, self.outputs, self.memory = [], [], [], {}

    def _note(self, node, value):
        self.eager[node] = value
        return node

    def _take(self, tensor):
        self.strides.append(tensor._layout.strides_for(self.shape))
        self.arguments.append(tensor.data_ptr())

    def leaf(self, values, arrangement=PLAIN):
        held = Guarded(values, self.device, arrangement)
        self._take(held.tensor)
        node = self.builder.memory(element_of(values.dtype, "leaf"))
        self.memory[node] = held
        return self._note(node, sw.asarray(held.array.copy()))

    def scalar(self, number, dtype="float32"):
        self.strides.append((0,) * len(self.shape))
        self.arguments.append(float(number))
        return self.cast(
            self._note(self.builder.scalar(float64), sw.asarray(number, dtype=sw.float64)), dtype
        )

    def position(self, axis):
        self.strides.append(tuple(int(i == axis) for i in range(len(self.shape))))
        self.arguments.append(0)
        counted = np.arange(self.shape[axis]).reshape(-1, *[1] * (len(self.shape) - axis - 1))
        return self._note(self.builder.position(), sw.asarray(counted))

    def cast(self, node, dtype):
        return self._note(self.builder.cast(node, element_of(dtype, "cast")), self.eager[node].astype(dtype))

    def __call__(self, op, *nodes):
        # In float64, a CPU with AVX-512 and a GPU differ in the last bit of an exponential.
        device = self.device if self.eager[nodes[0]].dtype == sw.float64 else "cpu"
        value = getattr(sw, op)(*(self.eager[node].to(device) for node in nodes)).cpu()
        return self._note(self.builder.apply(op, value._layout.element, *nodes), value)

    def reduce(self, name, node, **correction):
        whole = sw.broadcast_to(self.eager[node], self.shape)
        value = getattr(sw, name)(whole, self.axes, keepdims=True, **correction)
        return self._note(self.builder.reduce(name, value._layout.element, node, **correction), value)

    def store(self, node, arrangement=PLAIN, over=None):
        """Once for each row if the value is the same along it. `over` is a leaf to overwrite."""
        value = read(self.eager[node])
        sizes = (1,) * (len(self.shape) - value.ndim) + value.shape
        is_single = all(sizes[i] == 1 for i in self.axes)
        shape = tuple(1 if is_single and i in self.axes else size for i, size in enumerate(self.shape))
        held = (
            Guarded(np.ones(shape, value.dtype), self.device, arrangement)
            if over is None
            else self.memory[over]
        )
        self._take(held.tensor)
        self.builder.store(node)
        self.outputs.append((held, np.broadcast_to(value, held.array.shape)))

    def run(self):
        plan = plan_fused(self.builder.finish(), self.shape, self.strides, self.axes)
        self.kernel = registry.choose("fused", self.device, plan)
        assert self.kernel.run(*self.arguments) == 0
        return [read(held.tensor).copy() for held, _ in self.outputs]

    def check(self, tolerance=0):
        """Also that nothing was written around the outputs. Gives the kernel's name."""
        for (held, expected), actual in zip(self.outputs, self.run(), strict=True):
            if tolerance:
                np.testing.assert_allclose(wide(actual), wide(expected), rtol=tolerance, atol=tolerance)
            held.check_holds(actual if tolerance else expected)
        return self.kernel.name
