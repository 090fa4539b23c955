"""Steering the GPU kernels that a call launches, and seeing which they are."""

from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import stridewise as sw
from stridewise import dispatch
from stridewise_kernels.cuda.emulator.machine import Emulator
from stridewise_kernels.cuda.runtime import Source


class Launched(NamedTuple):
    source: Source
    blocks: int
    parameters: bytes


@contextmanager
def recording(runs=True):
    """Gives a list of the emulator's launches. Without `runs`, they are only planned."""
    launches, run = [], Emulator.run

    def record(emulator, *launch):
        launches.append(Launched(*launch))
        if runs:
            run(emulator, *launch)

    with mock.patch.object(Emulator, "run", record):
        yield launches


def blank(*shape, dtype="float32"):
    return sw.empty(shape, dtype, device="emulator")


@contextmanager
def replanned(target, **attributes):
    """Patches what plans depend on, so none is kept from before or for later."""
    dispatch.forget_plans()
    try:
        with mock.patch.multiple(target, **attributes):
            yield
    finally:
        dispatch.forget_plans()


@contextmanager
def matmul_options(**options):
    before = sw.cuda.set_matmul_options(**options)
    try:
        yield
    finally:
        sw.cuda.set_matmul_options(**before._asdict())


def placed(values, device, offset=0):
    """A tensor that ends with its allocation, and starts `offset` elements after an aligned address."""
    buffer = sw.empty(offset + values.size, values.dtype, device=device)
    return buffer[offset:].reshape(values.shape).copy_(sw.asarray(values))
