"""Random TorchScript programs of views, writes, lists, branches and loops, against PyTorch."""

import random

import pytest

import stridewise as sw

torch = pytest.importorskip("torch")

from support.torch_files import assert_runs_alike  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

NAMES = "a", "b", "c", "d"
# Every tensor is 2 by 2 and in C's order, so whether an op gives a view never hangs on strides.
VALUES = (
    "{0}",
    "{0} + {1}",
    "{0}.clone()",
    "{0}.view(4).view(2, 2)",
    "{0}.contiguous()",
    "{0}.add_(1)",
    "kept[-1]",
)
VALUES += "{0}.float()", "{0}.chunk(1)[0]", "({0}, {1})[1]", "kept[0]", "{0}.flip(0)", "{0}.t().contiguous()"
CHANGES = (
    "{0}.add_(1)",
    "{0}[0].add_({1}[1].clone())",
    "{0}.t()[0] = 5.0",
    "kept.append({0})",
    "kept[0] = {0}",
)
CHANGES += ("kept = kept + [{0}]",)
HEADS = "if x.size(0) == 2:", "if x.size(0) == 3:", "if {0}[0, 0] > 2:", "for _ in range(x.size(0)):"


def statements(rng, count, depth):
    lines = []
    for _ in range(count):
        kind, operands = rng.random(), rng.choices(NAMES, k=2)
        if kind < 0.2 and depth < 2:
            lines.append(rng.choice(HEADS).format(*operands))
            lines += [f"  {line}" for line in statements(rng, rng.randint(1, 3), depth + 1)]
        elif kind < 0.65:
            lines.append(f"{rng.choice(NAMES)} = {rng.choice(VALUES).format(*operands)}")
        else:
            lines.append(rng.choice(CHANGES).format(*operands))
    return lines


@pytest.mark.parametrize("seed", range(40))
def test_writes_show_where_they_do_in_pytorch(seed, tmp_path):
    rng = random.Random(seed)
    lines = ["a, b, c, d = x, x + 1, x + 2, x + 3", "kept = [x + 4]", *statements(rng, rng.randint(3, 9), 0)]
    lines.append(f"return {', '.join(rng.sample([*NAMES, 'kept'], rng.randint(2, 3)))}")
    unit = torch.jit.CompilationUnit("\n  ".join(["def run(x):", *lines]) + "\n")
    unit.run.save(str(tmp_path / "model.pt"))
    print(*lines, sep="\n")
    assert_runs_alike(
        sw.load_model(tmp_path / "model.pt"),
        torch.jit.load(tmp_path / "model.pt"),
        (torch.tensor([[0.0, 1], [2, 3]]),),
    )
