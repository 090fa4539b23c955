"""RNN, GRU and LSTM layers and cells, as a step for each position."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import stridewise as sw
from stridewise.models.pytorch.aten.products import linear
from stridewise.models.pytorch.aten.shapes import chunk
from stridewise.models.pytorch.aten.table import aten
from stridewise.nn import functional
from stridewise.tensor import Tensor

# From the input's and the hidden state's parts of the gates, and the state, to the next state.
Cell = Callable[[Tensor, Tensor, Sequence[Tensor]], list[Tensor]]


def _lstm(fed: Tensor, recalled: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    admit, keep, candidate, show = chunk(fed + recalled, 4, -1)
    memory = keep.sigmoid() * state[1] + admit.sigmoid() * candidate.tanh()
    return [show.sigmoid() * memory.tanh(), memory]


def _gru(fed: Tensor, recalled: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    x, h = chunk(fed, 3, -1), chunk(recalled, 3, -1)
    candidate = (x[2] + (x[0] + h[0]).sigmoid() * h[2]).tanh()
    return [candidate + (x[1] + h[1]).sigmoid() * (state[0] - candidate)]


def _one_step(
    cell: Cell, x: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None
) -> Any:
    state = hx if isinstance(hx, list) else [hx]
    state = cell(linear(x, w_ih, b_ih), linear(state[0], w_hh, b_hh), state)
    return tuple(state) if isinstance(hx, list) else state[0]


def _layers(
    cell: Cell,
    x: Tensor,
    hx: Any,
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    if type(has_biases) is not bool:
        raise NotImplementedError("packed sequences are not supported")
    if train and dropout:
        raise NotImplementedError("random dropout is not supported; call model.eval() before exporting")
    directions, time = 1 + bidirectional, int(batch_first)
    each, last_states = len(params) // (num_layers * directions), []
    for layer in range(num_layers):
        sequences = []
        for index in range(layer * directions, (layer + 1) * directions):
            w_ih, w_hh, *rest = params[index * each : (index + 1) * each]
            b_ih, b_hh, *projection = rest if has_biases else (None, None, *rest)
            state = [part[index] for part in (hx if isinstance(hx, list) else [hx])]
            order, outputs = -1 if index % directions else 1, []
            for fed in sw.unstack(linear(x, w_ih, b_ih), axis=time)[::order]:
                state = cell(fed, linear(state[0], w_hh, b_hh), state)
                state[0] = linear(state[0], *projection) if projection else state[0]
                outputs.append(state[0])
            sequences.append(sw.stack(outputs[::order], axis=time))
            last_states.append(state)
        x = sw.concat(sequences, axis=-1)
    return x, *(sw.stack(parts) for parts in zip(*last_states, strict=True))


_CELLS: dict[str, Cell] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": lambda fed, recalled, _: [(fed + recalled).tanh()],
    "rnn_relu": lambda fed, recalled, _: [functional.relu(fed + recalled)],
}
for _name, _cell in _CELLS.items():
    aten(_name)(partial(_layers, _cell))
    aten(f"{_name}_cell")(partial(_one_step, _cell))
