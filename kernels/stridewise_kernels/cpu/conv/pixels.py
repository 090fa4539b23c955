"""Convolution with vectors along the filters, which suits channels-last. Weights come packed.

Each row of the tile is a pixel, so a block of any shape fills its tiles. x is read in place if it needs no
padding, conversion or transposing. It stays bfloat16 where the tile takes pairs of channels.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

from stridewise_kernels.cpu import threads
from stridewise_kernels.cpu.conv import costs, finishing, patches, products, tables
from stridewise_kernels.cpu.conv.parts import PATCH_BYTES, Part, parts_of, patch_shape, tap_box
from stridewise_kernels.cpu.conv.patches import read_image, stage_pixels
from stridewise_kernels.cpu.conv.products import multiply
from stridewise_kernels.cpu.conv.tables import Table, Triple, call
from stridewise_kernels.cpu.conv.weights import Panels, panels_of
from stridewise_kernels.cpu.native import fixed_word, least, set_word
from stridewise_kernels.cpu.records import locate
from stridewise_kernels.dtypes import raw
from stridewise_kernels.jit.staging import compiled
from stridewise_kernels.plan.axes import Shape, Strides, ceil_div, even_block
from stridewise_kernels.plan.conv import BATCH, CHANNEL, DEPTH, HEIGHT, OUT, WEIGHTS, Conv, X
from stridewise_kernels.registry import Run

# In scratch, after the patch.
_ROWS, _RESULT_ROWS, _SUMS = PATCH_BYTES + (256 << 10), PATCH_BYTES + (262 << 10), 2 * PATCH_BYTES
_MOST_CHANNELS, _MOST_PANELS, _MOST_TAPS = 1024, 16, 512
_MOST_PIXELS, _MOST_COLUMNS = 128, 64
_OVERHEADS = 4, 8  # a task takes as much longer as with so many more pixels and filters


class Stage(NamedTuple):
    """One part of the sum."""

    first_channel: int
    channels: int
    origin: Triple
    reach: Triple  # the patch of one result
    chains: Table


class Work(NamedTuple):
    tasks: Table  # gives the block of images, the group, the depth, and the block of rows, columns and panels
    stages: Table
    image: Table
    multiply: Table
    finish: Table
    batch: int
    sizes: Triple
    steps: Triple
    block: Triple  # images, rows and columns
    pitches: Triple  # of the patch, or of x in place
    image_pitch: int
    a_step: int
    channels: int
    filters: int
    panels: int
    task_panels: int
    width: int
    row_bytes: int
    panel_bytes: int
    result_offset: int
    result_pitches: Triple  # along images, rows and columns
    result_depth_pitch: int
    result_size: int  # 0 unless the result's channels are neighbours
    sums_stride: int  # from one panel's to the next, which is 0 if each is finished at once


_read_work, _read_stage = tables.record_reader(Work), tables.record_reader(Stage)


@compiled
def _list_rows(box: Any, pitches: Any, table: int) -> None:
    """The offset of each pixel in a box of images, rows and columns."""
    for image in range(box[0]):
        for i in range(box[1]):
            start, first = image * pitches[0] + i * pitches[1], (image * box[1] + i) * box[2]
            for j in range(box[2]):
                set_word(table, first + j, start + j * pitches[2])


def _task(arguments: int, constants: int, index: int, scratch: int) -> None:
    work = _read_work(constants)
    image, steps, stages = read_image(work.image), work.steps, fixed_word(work.stages, 0)
    m, group, d, i, j, k = locate(work.tasks, index, (0, 0, 0, 0, 0, 0))
    n, h, w, first_panel = m * work.block[0], i * work.block[1], j * work.block[2], k * work.task_panels
    images, rows = least(work.block[0], work.batch - n), least(work.block[1], work.sizes[1] - h)
    columns = least(work.block[2], work.sizes[2] - w)
    pixels, apart = images * rows * columns, work.result_pitches
    spacing = work.image_pitch, steps[1] * work.pitches[1], steps[2] * work.pitches[2]
    _list_rows((images, rows, columns), spacing, scratch + _ROWS)
    _list_rows((images, rows, columns), apart, scratch + _RESULT_ROWS)
    out = fixed_word(arguments, OUT) + work.result_offset + d * work.result_depth_pitch
    out += n * apart[0] + h * apart[1] + w * apart[2]
    for number in range(stages):
        stage = _read_stage(work.stages + fixed_word(work.stages, 1 + number))
        channel, reach = group * work.channels + stage.first_channel, stage.reach
        origin = (
            d * steps[0] + stage.origin[0],
            h * steps[1] + stage.origin[1],
            w * steps[2] + stage.origin[2],
        )
        a = fixed_word(arguments, X) + n * image.image_stride + channel * image.channel_stride
        if image.copy:
            shape = reach[0], reach[1] + (rows - 1) * steps[1], reach[2] + (columns - 1) * steps[2]
            for each in range(images):
                patch = scratch + each * work.image_pitch
                stage_pixels(
                    image, a + each * image.image_stride, origin, shape, stage.channels, patch, work.pitches
                )
            a = scratch
        else:
            a += origin[0] * work.pitches[0] + origin[1] * work.pitches[1] + origin[2] * work.pitches[2]
        for panel in range(first_panel, least(first_panel + work.task_panels, work.panels)):
            first = group * work.filters + panel * work.width
            filters = least(work.width, work.filters - panel * work.width)
            b = fixed_word(arguments, WEIGHTS) + (group * work.panels + panel) * work.panel_bytes
            sums, pitch = scratch + _SUMS + (panel - first_panel) * work.sums_stride, work.row_bytes
            a_rows = a, scratch + _ROWS, pixels, work.a_step
            results = out + first * work.result_size if work.result_size else 0, scratch + _RESULT_ROWS
            b_rows, c_rows = (b, pitch, stage.chains), (sums, pitch, least(number, 1))
            multiply(work.multiply, filters, a_rows, b_rows, c_rows, results)
            if number == stages - 1:
                box = images, filters, 1, rows, columns
                call(work.finish, arguments, (sums, pitch, columns), (n, first, d, h, w), box)


def build(_: None) -> Callable[..., Any]:
    return _task


def pixel_block(conv: Conv, box: Shape, pixel_bytes: int, most: int, most_columns: int) -> Shape:
    """Images, rows and columns of up to about `most` results, whose patch fits."""
    _, height, width = conv.sizes
    while True:
        columns = even_block(width, min(most_columns if height > 1 else most, most))
        rows = even_block(height, most // columns)
        images = even_block(conv.batch, most // (rows * columns))
        if images * math.prod(patch_shape(conv, (1, rows, columns), box)) * pixel_bytes <= PATCH_BYTES:
            return images, rows, columns
        most //= 2


def patch_pitches(conv: Conv, block: Shape, box: Shape, pixel_bytes: int) -> Strides:
    """Along images, depth, height and width."""
    depth, height, width = patch_shape(conv, (1, *block[1:]), box)
    return tuple([count * pixel_bytes for count in (depth * height * width, height * width, width, 1)])


def tap_offset(conv: Conv, tap: Shape, pitches: Strides) -> int:
    return sum(t * w.dilation * pitch for t, w, pitch in zip(tap, conv.windows, pitches[-3:], strict=True))


def _chains(conv: Conv, part: Part, panels: Panels, pitches: Strides, a_step: int) -> Table:
    """Taps whose channels follow on from the last tap's, in both x and the weights, extend its run."""
    runs: list[products.Run] = []
    b_step, pairing = panels.row_bytes, products.pairing(conv)
    tap_rows = ceil_div(conv.channels, pairing)
    for tap in part.each_tap():
        d, h, w = map(sum, zip(part.first_taps, tap, strict=True))
        row = ((d * conv.taps[1] + h) * conv.taps[2] + w) * tap_rows + part.first_channel // pairing
        run = products.Run(tap_offset(conv, tap, pitches), row * b_step, ceil_div(part.channels, pairing))
        if runs and (last := runs[-1])[:2] == (run.a - last.steps * a_step, run.b - last.steps * b_step):
            run = runs.pop()._replace(steps=last.steps + run.steps)
        runs.append(run)
    return products.chain_table(
        [piece for run in runs for piece in products.cut(run, a_step, b_step)], b_step
    )


def _count_blocks(conv: Conv, block: Shape) -> list[int]:
    return [
        ceil_div(conv.batch, block[0]),
        conv.groups,
        conv.sizes[0],
        *map(ceil_div, conv.sizes[1:], block[1:]),
    ]


def _share_out(conv: Conv, panels: Panels, box: Shape, pixel_bytes: int) -> tuple[Shape, int]:
    """A task's block of pixels, and its panels."""
    workers, most = threads.get_num_threads(), _MOST_PIXELS
    blocks = [
        pixel_block(conv, box, pixel_bytes, n, _MOST_COLUMNS)
        for n in costs.shares_of(conv.pixels, most, workers)
    ]

    def finish_time(share: tuple[Shape, int]) -> float:
        block, count = share
        shares = (conv.groups * conv.pixels, math.prod(block)), (conv.filters, count * panels.width)
        return costs.finish_time(math.prod(_count_blocks(conv, block)), *shares, _OVERHEADS, workers)

    return min(product(blocks, costs.shares_of(panels.number, _MOST_PANELS, workers)), key=finish_time)


def prepare(conv: Conv) -> Run:
    panels, is_staged, pairing = panels_of(conv), costs.needs_staging(conv), products.pairing(conv)
    channels = even_block(conv.channels, _MOST_CHANNELS, pairing) if is_staged else conv.channels
    source = raw(conv.dtype) if pairing > 1 else conv.dtype  # which staging then doesn't widen
    pixel_bytes = patches.pixel_pitch(source, channels) * is_staged
    box = tap_box(conv, pixel_bytes, _MOST_TAPS) if is_staged else conv.taps
    parts, (block, task_panels) = parts_of(conv, channels, box), _share_out(conv, panels, box, pixel_bytes)
    if is_staged:
        pitches, a_step = patch_pitches(conv, block, box, pixel_bytes), conv.dtype.arithmetic.size
    else:
        pitches, a_step = (conv.x_strides[BATCH], *conv.x_strides[DEPTH:]), conv.x_strides[CHANNEL] * pairing
    counts = [*_count_blocks(conv, block), ceil_div(panels.number, task_panels)]
    # Each thread takes a range of tasks, which should need its own part of the larger operand.
    is_weight_heavy = conv.filters * math.prod(conv.taps) > conv.pixels
    result_size = conv.epilogue.expr[-1].dtype.size

    def stage(part: Part) -> Stage:
        reach, chains = patch_shape(conv, (1, 1, 1), part.taps), _chains(conv, part, panels, pitches, a_step)
        return Stage(part.first_channel, part.channels, part.origin(conv), reach, chains)

    work = Work(
        tables.counters(counts, (4, 3, 2, 0, 5, 1) if is_weight_heavy else (5, 1, 4, 3, 2, 0)),
        tables.list_table(list(map(stage, parts))),
        patches.image_table(source, conv.extents, conv.x_strides, conv.channels, pixel_bytes)
        if is_staged
        else patches.in_place_table(conv.extents, conv.x_strides),
        products.routines(conv.dtype.arithmetic, [conv.filters], streams_b=True, is_paired=pairing > 1),
        finishing.result_table(conv),
        conv.batch,
        conv.sizes,
        conv.steps,
        block,
        pitches[1:],
        pitches[0],
        a_step,
        conv.channels,
        conv.filters,
        panels.number,
        task_panels,
        panels.width,
        panels.row_bytes,
        products.direct_steps(conv) * panels.row_bytes,
        conv.offsets[OUT],
        (conv.out_strides[BATCH], *conv.out_strides[HEIGHT:]),
        conv.out_strides[DEPTH],
        result_size * (conv.out_strides[CHANNEL] == result_size),
        math.prod(block) * panels.row_bytes * (len(parts) > 1),
    )
    return tables.launcher(build, None, work, math.prod(counts), costs.pixels(conv))
