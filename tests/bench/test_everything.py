"""`--all` leaves no public name out."""

import inspect
import re

import stridewise as sw
from stridewise_bench.cases.everything import ROWS, every_case

# These do no array work, or are timed by a family or a command of their own.
NOT_TIMED = """
    autocast backward compile cuda elementwise enable_grad explain get_num_threads is_grad_enabled is_pinned
    load load_checkpoint load_model manual_seed no_grad pin_memory profile reduction requires_grad_ save
    save_checkpoint set_num_threads synchronize default_rng seed
    constant register_hook retain_grad
"""


def public(owner):
    members = {name: getattr(owner, name) for name in dir(owner) if not name.startswith("_")}
    return {
        name: x
        for name, x in members.items()
        if isinstance(x, property) or (inspect.isroutine(x) and x.__module__.startswith("stridewise"))
    }


def test_each_public_name_is_timed_or_is_the_same_code_as_one_that_is():
    used = {word for row in ROWS for word in re.findall(r"\.(\w+)", row.source)}
    members = [public(x) for x in (sw, sw.Tensor, sw.linalg, sw.nn.functional)]
    members += [
        {name: x for name, x in public(module).items() if x.__module__ == module.__name__}
        for module in (sw.fft, sw.random)
    ]
    timed = [x for owner in members for name, x in owner.items() if name in used]
    in_place = sw.Tensor.add_.__code__
    missing = {
        name
        for owner in members
        for name, x in owner.items()
        if x not in timed and getattr(x, "__code__", None) is not in_place
    }
    assert sorted(missing) == sorted(NOT_TIMED.split())


def test_a_seed_redraws_the_large_shapes_alone_and_keeps_equal_extents_equal():
    listed, redrawn = ({(x.family, x.name): x.operands for x in every_case(seed)} for seed in (None, 1))
    assert all(redrawn[key] == listed[key] for key in listed if key[0] == "tiny")
    matrix, vector = redrawn["large", "a @ vector, float32"]
    assert matrix.shape != listed["large", "a @ vector, float32"][0].shape
    assert vector.shape == matrix.shape[1:]
