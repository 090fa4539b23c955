"""Runs one stress check, from the repository's root. The exit status is 1 if it finds a fault."""

import argparse
import faulthandler
import importlib
import sys

_SEEDED = {"seed": (0, "the first seed"), "kernels": (1000, "skip steps that need more distinct kernels")}
_NAMED = {"only": ("", "run the cases whose names match this regular expression")}
# Each part's summary, and its options' defaults and meanings.
PARTS = {
    "sequences": ("random ops against NumPy, between guard pages", {"count": (100_000, "seeds"), **_SEEDED}),
    "layers": (
        "random layers and their gradients, between guard pages",
        {"count": (5000, "seeds"), "peer": ("", "'torch' to compare with it"), **_SEEDED, **_NAMED},
    ),
    "programs": ("random compiled programs, between guard pages", {"count": (300, "seeds"), **_SEEDED}),
    "growth": (
        "time and memory at a multiple of the scoreboard's sizes",
        {"factor": (10.0, "the multiple"), "slack": (2.0, "time allowed, over the job's growth"), **_NAMED},
    ),
    "huge": ("tensors of more than 2**31 elements", {"elements": (2**31 + 2**21, "in each"), **_NAMED}),
    "soak": (
        "many threads at once, with flat memory",
        {"seconds": (600.0, "after warming up"), "threads": (16, "how many")},
    ),
    "starve": ("running out of memory under a cap", {"steps": (40, "caps for each case"), **_NAMED}),
    "interrupt": (
        "Ctrl-C in long ops",
        {"scale": (1.0, "of the work"), "patience": (1.0, "CPU seconds allowed for an answer"), **_NAMED},
    ),
}


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.stress", description=__doc__)
    parts = parser.add_subparsers(dest="part", required=True)
    for name, (summary, options) in PARTS.items():
        part = parts.add_parser(name, help=summary, description=summary)
        for option, (default, meaning) in options.items():
            part.add_argument(
                f"--{option}", type=type(default), default=default, help=f"{meaning} [{default}]"
            )
    chosen = vars(parser.parse_args())
    faulthandler.enable()
    sys.stdout.reconfigure(line_buffering=True)
    faults = 0
    for fault in importlib.import_module(f"{__package__}.{chosen.pop('part')}").run(**chosen):
        faults += 1
        print("FAULT", fault)
    print(faults, "faults")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
