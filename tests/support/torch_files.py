"""Saves PyTorch models in each format, and compares what PyTorch and we make of the files."""

import numpy as np
import torch

import stridewise as sw


def save(module, inputs, form, path):
    """Returns what PyTorch runs. A trace is read back, which changes how its constants promote."""
    if form in ("exported", "decomposed"):
        shapes = torch.export.ShapesCollection()
        for x in inputs:
            shapes[x] = {0: torch.export.Dim.DYNAMIC}
        program = torch.export.export(module, inputs, dynamic_shapes=shapes)
        torch.export.save(program.run_decompositions() if form == "decomposed" else program, path)
        return program.module()
    with torch.no_grad():
        script = (
            torch.jit.trace(module, inputs, check_trace=False)
            if "traced" in form
            else torch.jit.script(module)
        )
    torch.jit.save(torch.jit.freeze(script) if "frozen" in form else script, path)
    return torch.jit.load(path) if "traced" in form else script


def as_ours(value):
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda x: x.numpy().copy(), value)


def assert_same(ours, theirs, tolerance=1e-5, where="result"):
    if isinstance(theirs, torch.Tensor):
        assert isinstance(ours, sw.Tensor), where
        assert (f"torch.{ours.dtype}", ours.shape) == (str(theirs.dtype), tuple(theirs.shape)), where
        if theirs.is_floating_point() and theirs.itemsize == 2:
            tolerance = 2 * torch.finfo(theirs.dtype).eps
        actual, expected = ours.cpu().numpy().astype(np.float64), theirs.detach().double().numpy()
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=where)
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs), where
        for key in theirs:
            assert_same(ours[key], theirs[key], tolerance, f"{where}[{key!r}]")
    elif isinstance(theirs, list | tuple):
        assert isinstance(ours, list) == isinstance(theirs, list) and len(ours) == len(theirs), where
        assert getattr(ours, "_fields", None) == getattr(theirs, "_fields", None), where
        for i, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            assert_same(a, b, tolerance, f"{where}[{i}]")
    else:
        assert type(ours) is type(theirs) and ours == theirs, where


def assert_runs_alike(model, reference, inputs, tolerance=1e-5):
    """Twice, and without a change to the inputs."""
    given = as_ours(inputs)
    with torch.no_grad(), torch.jit.optimized_execution(False):
        expected = reference(*torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, inputs))
    for _ in range(2):
        assert_same(model(*given), expected, tolerance)
        np.testing.assert_equal(given, as_ours(inputs))
