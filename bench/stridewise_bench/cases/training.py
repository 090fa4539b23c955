"""A training step: forward, loss, backward, clipping and AdamW, from the same weights as PyTorch's."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stridewise_bench import networks
from stridewise_bench.cases.case import Case
from stridewise_bench.cases.operand import Operand, f32
from stridewise_bench.libraries import Library
from stridewise_bench.results import OURS

NOTES = ["Training: PyTorch runs eagerly, with its default optimiser, beside our eager and compiled steps."]


def _step_of(xp: Any, model: Any, loss_name: str) -> Callable[..., Any]:
    """It returns the loss, the gradients' norm and an updated parameter, so that each stage is checked."""
    parameters, loss_of = list(model.train().parameters()), getattr(xp.nn.functional, loss_name)
    # So small that thousands of timed steps on one batch don't end in denormal gradients.
    optimiser = xp.optim.AdamW(parameters, lr=1e-4)

    def step(x: Any, target: Any) -> Any:
        optimiser.zero_grad()
        loss = loss_of(model(x), target)
        loss.backward()
        norm = xp.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimiser.step()
        return loss.detach(), norm, parameters[-1].detach()

    return step


def _ours(name: str, library: Library) -> Any:
    from stridewise_bench.networks import twins

    model = getattr(twins, networks.NETWORKS[name].definition)()
    model.load_state_dict({key: x.numpy() for key, x in networks.build(name).state_dict().items()})
    return model.to(library.device)


def steps(name: str, loss: str, x: Operand, target: Operand, axes: str, multiple: int = 1) -> list[Case]:
    """The eager and the compiled case. The last two axes are cropped to a `multiple`."""

    def cropped(array: Any) -> np.ndarray:
        return np.ascontiguousarray(array[(..., *(slice(n - n % multiple) for n in array.shape[-2:]))])

    def set_up(is_compiled: bool, library: Library, *arrays: np.ndarray) -> Callable[[], Any]:
        model = _ours(name, library) if library.name == OURS else networks.build(name).to(library.device)
        step = _step_of(library.module, model, loss)
        return partial(
            library.compile(step) if is_compiled else step, *[library.adopt(cropped(a)) for a in arrays]
        )

    def reference(*arrays: np.ndarray) -> list[np.ndarray]:
        import torch

        step = _step_of(torch, networks.build(name).double(), loss)
        return [result.numpy() for result in step(*[torch.from_numpy(cropped(array)) for array in arrays])]

    eager = Case(
        f"{name} eager",
        (x, target),
        dict.fromkeys([OURS, "torch"], partial(set_up, False)),
        reference,
        axes,
        description=f"{loss}, backward, clip_grad_norm_, AdamW",
        tolerance=2e-4,
    )
    return [
        eager,
        replace(eager, name=f"{name} compiled", spellings={**eager.spellings, OURS: partial(set_up, True)}),
    ]


CASES = [
    *steps("mlp", "cross_entropy", f32(128, 4), Operand("int64", (128,), 0, 3), "n_,n"),
    *steps(
        "unet",
        "binary_cross_entropy_with_logits",
        f32(4, 3, 64, 64),
        f32(4, 2, 64, 64, low=0),
        "n_hw,n_hw",
        8,
    ),
    *steps("transformer", "mse_loss", f32(8, 128, 256), f32(8, 128, 256), "nl_,nl_"),
]
