"""The `stridewise` command."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from stridewise import __version__


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="stridewise", description="A tensor library with Numba kernels.")
    parser.add_argument("--version", action="version", version=f"stridewise {__version__}")
    commands = parser.add_subparsers(dest="command")
    demo = commands.add_parser("demo", help="match the patches of a photo by attention, beside NumPy")
    demo.add_argument(
        "images", nargs="*", type=Path, metavar="IMAGE", help="by default, a photo that is included"
    )
    classify = commands.add_parser("classify", help="print the likeliest classes of images")
    classify.add_argument("images", nargs="+", type=Path, metavar="IMAGE")
    classify.add_argument(
        "--model",
        type=Path,
        metavar="FILE",
        help="an ONNX, TorchScript or .pt2 file; by default, a ResNet-18 from Hugging Face",
    )
    classify.add_argument(
        "--labels",
        type=Path,
        metavar="FILE",
        help="a class name on each line, or a config.json with id2label",
    )
    classify.add_argument("--top", type=int, default=5, metavar="N", help="how many classes to print (5)")
    classify.add_argument("--device", default="cpu", help="cpu (the default), cuda, cuda:N or auto")
    commands.add_parser("info", help="report CPU features, threads, the kernel cache and devices")
    commands.add_parser("warm", help="compile the common kernels into the cache")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    from stridewise.cli import demo, info, warm

    parser = _parser()
    options = parser.parse_args(arguments)
    if options.command is None:
        parser.print_help()
        return 2
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's or a class's name may not fit its encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if options.command == "classify":
            from stridewise.cli import classify

            return classify.run(options.images, options.model, options.labels, options.top, options.device)
        if options.command == "demo":
            return demo.run(options.images)
        return info.run() if options.command == "info" else warm.run()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        return 141
