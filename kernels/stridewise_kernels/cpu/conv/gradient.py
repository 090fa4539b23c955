"""The gradient of the weights: for each tap and channel, a sum over all pixels, with vectors along filters.

A task sums a chunk of the pixels for a panel of filters and a part of the taps and channels. Chunks depend on
the shape alone, and a reduction adds them up, so the thread count changes no bit.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from stridewise_kernels import registry
from stridewise_kernels.cpu import threads
from stridewise_kernels.cpu.buffers import with_workspace
from stridewise_kernels.cpu.conv import costs, finishing, patches, products, tables
from stridewise_kernels.cpu.conv.parts import PATCH_BYTES, Part, parts_of, patch_shape, tap_box
from stridewise_kernels.cpu.conv.patches import read_image, stage_pixels
from stridewise_kernels.cpu.conv.pixels import patch_pitches, pixel_block, tap_offset
from stridewise_kernels.cpu.conv.products import multiply, set_run, start_chain
from stridewise_kernels.cpu.conv.tables import Table, Triple, call
from stridewise_kernels.cpu.conv.weights import panels_of
from stridewise_kernels.cpu.native import fixed_word, least, set_word
from stridewise_kernels.cpu.records import locate
from stridewise_kernels.expr import conversion
from stridewise_kernels.jit.staging import compiled
from stridewise_kernels.plan.axes import ceil_div, even_block
from stridewise_kernels.plan.conv import GRADIENT, OUT, Conv, X, sum_of_parts
from stridewise_kernels.registry import Run

# In scratch, after the patch of x.
_CHAIN, _GRADIENTS, _SUMS = PATCH_BYTES + (256 << 10), 2 * PATCH_BYTES, 3 * PATCH_BYTES
_MOST_ROWS, _MOST_PIXELS, _MOST_COLUMNS = 576, 256, 64
_ENOUGH_TASKS, _LEAST_TASK_TIME, _MOST_WORKSPACE_BYTES = 32, 30_000, 64 << 20


class Stage(NamedTuple):
    """One part of the weights. Its rows are its taps, for each channel."""

    first_channel: int
    channels: int
    first_taps: Triple
    taps: Triple
    origin: Triple
    reach: Triple
    row_count: int
    rows: Table


class Work(NamedTuple):
    tasks: Table  # gives the chunk, group, part and panel
    blocks: Table  # gives the block of images, the depth, and the block of rows and of columns
    stages: Table
    image: Table
    gradient: Table
    multiply: Table
    finish: Table
    block_count: int
    chunk_blocks: int
    chunk_stride: int
    batch: int
    sizes: Triple
    steps: Triple
    block: Triple
    pitches: Triple
    image_pitch: int
    is_depthwise: int
    channels: int
    filters: int
    width: int
    row_bytes: int


_read_work, _read_stage = tables.record_reader(Work), tables.record_reader(Stage)


@compiled
def _stage_block(work: Any, stage: Any, sources: Any, counts: Any, number: int, scratch: int) -> None:
    """Stages x and the result's gradient, and lists a run of k for each row of pixels."""
    image, gradient, steps = read_image(work.image), read_image(work.gradient), work.steps
    m, d, i, j = locate(work.blocks, number, (0, 0, 0, 0))
    n, h, w = m * work.block[0], i * work.block[1], j * work.block[2]
    images, rows = least(work.block[0], work.batch - n), least(work.block[1], work.sizes[1] - h)
    columns, reach = least(work.block[2], work.sizes[2] - w), stage.reach
    origin = d * steps[0] + stage.origin[0], h * steps[1] + stage.origin[1], w * steps[2] + stage.origin[2]
    shape = reach[0], reach[1] + (rows - 1) * steps[1], reach[2] + (columns - 1) * steps[2]
    line = columns * work.row_bytes
    start_chain(scratch + _CHAIN, images * rows, 0)
    for each in range(images):
        x, patch = sources[0] + (n + each) * image.image_stride, each * work.image_pitch
        stage_pixels(image, x, origin, shape, counts[0], scratch + patch, work.pitches)
        at, out = sources[1] + (n + each) * gradient.image_stride, scratch + _GRADIENTS + each * rows * line
        stage_pixels(gradient, at, (d, h, w), (1, rows, columns), counts[1], out, (0, line, work.row_bytes))
        for row in range(rows):
            run = each * rows + row
            set_run(scratch + _CHAIN, run, patch + row * steps[1] * work.pitches[1], run * line, columns)


def _task(arguments: int, constants: int, index: int, scratch: int) -> None:
    work = _read_work(constants)
    chunk, group, part, panel = locate(work.tasks, index, (0, 0, 0, 0))
    stage = _read_stage(work.stages + fixed_word(work.stages, 1 + part))
    first = group * work.filters + panel * work.width
    filters = least(work.width, work.filters - panel * work.width)
    channel, channels = group * work.channels + stage.first_channel, stage.channels
    if work.is_depthwise:
        channel, channels = first, filters
    x = fixed_word(arguments, X) + channel * read_image(work.image).channel_stride
    gradient = fixed_word(arguments, GRADIENT) + first * read_image(work.gradient).channel_stride
    start, sums, pitch = chunk * work.chunk_blocks, scratch + _SUMS, work.row_bytes
    a = scratch, stage.rows, stage.row_count, work.steps[2] * work.pitches[2]
    b = scratch + _GRADIENTS, pitch, scratch + _CHAIN
    for number in range(start, least(start + work.chunk_blocks, work.block_count)):
        _stage_block(work, stage, (x, gradient), (channels, filters), number, scratch)
        multiply(work.multiply, filters, a, b, (sums, pitch, least(number - start, 1)))
    set_word(scratch, OUT, fixed_word(arguments, OUT) + chunk * work.chunk_stride)
    corner, box = (stage.first_channel, first), (stage.channels, filters)
    call(work.finish, scratch, (sums, pitch, stage.taps[2]), corner, stage.first_taps, box, stage.taps)


def build(_: None) -> Callable[..., Any]:
    return _task


class Chunks(NamedTuple):
    """Of the blocks of pixels. Each gets a partial gradient of its own, unless it is the only one."""

    number: int
    blocks: int
    stride: int
    finish: Table


def chunks_for(conv: Conv, blocks: int, shares: int, time: float) -> Chunks:
    """`shares` tasks take each chunk. The weights are finished as a result whose images are the channels."""
    wide, (depth, height, width) = conv.dtype.arithmetic, conv.taps
    nbytes = conv.groups * conv.filters * conv.depth * wide.size
    wanted = max(
        min(ceil_div(_ENOUGH_TASKS, shares), time / shares / _LEAST_TASK_TIME),
        time / shares / threads.SLICE_TIME,
    )
    chunk_blocks = ceil_div(blocks, max(min(int(wanted), _MOST_WORKSPACE_BYTES // nbytes), 1))
    dtype = wide if chunk_blocks < blocks else conv.dtype
    strides = tuple([dtype.size * n for n in (depth * height * width, conv.depth, height * width, width, 1)])
    shape = conv.channels, conv.groups * conv.filters, *conv.taps
    finish = finishing.table_for(conversion(wide, dtype), shape, [strides], (0,), False)
    return Chunks(ceil_div(blocks, chunk_blocks), chunk_blocks, nbytes, finish)


def summed(conv: Conv, chunks: Chunks, multiply_chunks: Run) -> Run:
    if chunks.number == 1:
        return multiply_chunks
    total = sum_of_parts(conv.dtype, chunks.number, conv.groups * conv.filters * conv.depth)
    add_up = registry.choose("reduce", "cpu", total).run

    def run(partials: int, out: int, x: int, gradient: int) -> int:
        return multiply_chunks(partials, x, gradient) or add_up(out, partials)

    return with_workspace(chunks.number * chunks.stride, run)


def prepare(conv: Conv) -> Run:
    panels, dtype, lanes = panels_of(conv), conv.dtype.arithmetic, products.lanes_of(conv.dtype)
    channels = even_block(conv.channels, max(_MOST_ROWS // math.prod(conv.taps) // lanes, 1) * lanes, lanes)
    channels = min(channels, conv.channels)
    pixel_bytes = panels.row_bytes if conv.is_depthwise else patches.pixel_pitch(dtype, channels)
    box = tap_box(conv, pixel_bytes, 2 * _MOST_ROWS // channels)
    parts = parts_of(conv, channels, box)
    block = pixel_block(conv, box, pixel_bytes, _MOST_PIXELS, _MOST_COLUMNS)
    pitches = patch_pitches(conv, block, box, pixel_bytes)
    blocks = [ceil_div(conv.batch, block[0]), conv.sizes[0], *map(ceil_div, conv.sizes[1:], block[1:])]
    time = costs.pixels_gradient(conv)
    chunks = chunks_for(conv, math.prod(blocks), panels.groups * len(parts) * panels.number, time)

    def stage(part: Part) -> Stage:
        taps = [tap_offset(conv, tap, pitches) for tap in part.each_tap()]
        rows = [channel * dtype.size + tap for channel in range(part.channels) for tap in taps]
        return Stage(*part, part.origin(conv), patch_shape(conv, (1, 1, 1), part.taps), len(rows), rows)

    counts = [chunks.number, panels.groups, len(parts), panels.number]
    staged_channels = panels.width if conv.is_depthwise else channels
    work = Work(
        tables.counters(counts, (3, 2, 1, 0)),
        tables.counters(blocks, (3, 2, 1, 0)),
        tables.list_table(list(map(stage, parts))),
        patches.image_table(conv.dtype, conv.extents, conv.x_strides, staged_channels, pixel_bytes),
        patches.image_table(conv.dtype, conv.sizes, conv.out_strides, panels.filters, panels.row_bytes),
        products.routines(dtype, [panels.filters], conv.is_depthwise),
        chunks.finish,
        math.prod(blocks),
        chunks.blocks,
        chunks.stride,
        conv.batch,
        conv.sizes,
        conv.steps,
        block,
        pitches[1:],
        pitches[0],
        conv.is_depthwise,
        conv.channels,
        panels.filters,
        panels.width,
        panels.row_bytes,
    )
    return summed(conv, chunks, tables.launcher(build, None, work, math.prod(counts), time))
