"""The command line's grammar."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

from stridewise_bench.results import NAMED_FAMILIES

_PEERS = ("numpy", "cupy", "torch", "torch.compile", "jax", "numexpr", "onnxruntime")
GPU_SCALE = 4  # takes the operands past an H100's cache
_COMMANDS = ("run", "compare", "memory", "startup", "gpu-check")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Parse the arguments. With no command among them, the command is `run`."""
    command = "run"
    if arguments and arguments[0] in _COMMANDS:
        command, *arguments = arguments
    parser = argparse.ArgumentParser(
        prog="stridewise-bench" if command == "run" else f"stridewise-bench {command}"
    )
    parser.set_defaults(command=command, json=None, html=None, svg=None)
    dict(zip(_COMMANDS, (_run, _compare, _memory, _startup, _gpu_check), strict=True))[command](parser)
    parser.add_argument("--markdown", type=_output, metavar="FILE", help="write the tables as Markdown")
    options = parser.parse_intermixed_args(arguments)
    if command == "run":
        if options.suite == "sweep" and options.seed is not None:
            parser.error("--sweep has fixed sizes, so it takes no --seed")
        if options.suite != "sweep" and options.max_size is not None:
            parser.error("--max-size needs --sweep")
        options.max_size = options.max_size or 10**8
    return options


def _run(parser: argparse.ArgumentParser) -> None:
    parser.description = "Time Stridewise beside NumPy, PyTorch and other peers."
    parser.epilog = "Other commands, each with its own --help: compare, memory, startup, gpu-check."
    parser.set_defaults(suite="scoreboard")
    add = parser.add_argument
    add(
        "families",
        nargs="*",
        metavar="FAMILY",
        help=f"run only these families; {', '.join(NAMED_FAMILIES)} run only when named",
    )
    add("-k", dest="names", action="append", default=[], metavar="TEXT", help="only names containing TEXT")
    add("--list", action="store_true", help="list the chosen cases without running them")
    suites = parser.add_mutually_exclusive_group().add_argument
    suites("--wide", dest="suite", action="store_const", const="wide", help="other dtypes and layouts")
    suites("--all", dest="suite", action="store_const", const="all", help="every public name, tiny and large")
    suites("--sweep", dest="suite", action="store_const", const="sweep", help="sizes from 1 element up")
    add("--max-size", type=_at_least(16), metavar="N", help="a sweep's largest operand (default 1e8)")
    add("--contended", action="store_true", help="time beside a busy core, against one thread")
    add("--seed", type=_at_least(0), metavar="N", help="draw fresh shapes of similar size")
    add("--quick", action="store_true", help="fewer and shorter rounds")
    add("--device", default="cpu", help="Stridewise's device (default cpu)")
    add("--threads", type=_at_least(1), metavar="N", help="threads for every contender")
    add(
        "--peers",
        type=_peers,
        metavar="LIST",
        help=f"of {', '.join(_PEERS)} (default: each family's own), or none",
    )
    add("--json", type=_output, metavar="FILE", help="save the run, for compare")
    add("--html", type=_output, metavar="FILE", help="write a self-contained report with charts")
    add("--svg", type=_output, metavar="FILE", help="write the ratio chart")


def _compare(parser: argparse.ArgumentParser) -> None:
    parser.description = "Compare two runs saved with --json."
    parser.add_argument("old", type=Path, metavar="OLD.json")
    parser.add_argument("new", type=Path, metavar="NEW.json")


def _memory(parser: argparse.ArgumentParser) -> None:
    parser.description = "Measure resident memory beside NumPy's, in fresh processes."
    add = parser.add_argument
    add("--side", type=_at_least(16), default=6000, metavar="N", help="side of the matrix (default 6000)")
    add("--ops", type=_at_least(1), default=10**6, metavar="N", help="ops with changing shapes (default 1e6)")
    add("--loader", action="store_true", help="measure a data loader over many epochs instead")
    add("--epochs", type=_at_least(1), default=50, metavar="N", help="of the loader (default 50)")


def _startup(parser: argparse.ArgumentParser) -> None:
    parser.description = "Time imports and compilation in fresh processes, with a temporary kernel cache."


def _gpu_check(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Check a GPU's instructions, run the tests on it, and time it beside the CPU and peers."
    )
    add = parser.add_argument
    add("families", nargs="*", metavar="FAMILY", help="time only these families")
    add("-k", dest="names", action="append", default=[], metavar="TEXT", help="only names containing TEXT")
    add("--device", default="cuda", help="cuda (default), cuda:N, or emulator for a rehearsal")
    add(
        "--scale",
        type=_positive,
        default=GPU_SCALE,
        metavar="X",
        help="of the operands' elements (default 4)",
    )
    add("--minutes", type=_positive, default=9, metavar="N", help="skip what does not fit in N (default 9)")
    tests = parser.add_mutually_exclusive_group().add_argument
    tests("--tests", metavar="TEXT", help="run only the tests that pytest's -k TEXT picks")
    tests("--no-tests", action="store_true", help="run no tests")
    add("--json", type=_output, metavar="FILE", help="save the timings, for compare")


def _positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return float(text)


def _at_least(smallest: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        try:
            number = float(text)
        except ValueError:
            number = float("nan")
        if not number.is_integer() or number < smallest:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {smallest}")
        return int(number)

    return whole_number


def _peers(text: str) -> tuple[str, ...]:
    names = () if text == "none" else tuple(dict.fromkeys(text.split(",")))
    if not set(names) <= set(_PEERS):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(_PEERS)}, or none")
    return names


def _output(text: str) -> Path:
    """Checked now, so that a mistyped folder does not cost a whole run."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file in a folder that exists")
    return path
