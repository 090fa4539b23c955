"""The `stridewise-bench` command. Whatever loads NumPy is imported late, once the environment is clean."""

import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from stridewise_bench import saved
from stridewise_bench.errors import BenchError
from stridewise_bench.options import parse
from stridewise_bench.report.charts import ratio_chart
from stridewise_bench.report.comparison import compare
from stridewise_bench.report.markdown import to_markdown
from stridewise_bench.report.page import to_html
from stridewise_bench.report.summary import summarise
from stridewise_bench.report.table import Report, Table
from stridewise_bench.report.terminal import show

# OpenBLAS reads these as it loads, and they can hold NumPy to kernels meant for an older CPU.
_BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0, or 1 if Stridewise gave a wrong answer, or 2 if the request could not be met."""
    for variable in _BLAS_OVERRIDES:
        os.environ.pop(variable, None)
    arguments = sys.argv[1:] if arguments is None else arguments
    options = parse(arguments)
    try:
        command = shlex.join(["stridewise-bench", *arguments])
        if options.command == "run" and not options.list:
            return _run(options, command)
        if options.command == "gpu-check":
            return _check_gpu(options, command)
        _publish(_other_report(options), options)
        return 0
    except BenchError as error:
        print(f"stridewise-bench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _run(options: Namespace, command: str) -> int:
    from stridewise_bench.suite import run_suite

    run = run_suite(options, command)
    report = summarise(run)
    try:
        for path, render in (
            (options.json, saved.to_json),
            (options.html, to_html),
            (options.svg, ratio_chart),
        ):
            if path:
                _write(path, render(run))
    finally:
        # Files come first in case the pipe has closed, and the table still shows if a file fails.
        _publish(report, options)
    return 1 if run.failures else 0


def _check_gpu(options: Namespace, command: str) -> int:
    from stridewise_bench.gpu.check import check_gpu

    report, run, status = check_gpu(options, command)
    try:
        if options.json:
            _write(options.json, saved.to_json(run))
    finally:
        _publish(report, options)
    return status


def _other_report(options: Namespace) -> Report:
    if options.command == "compare":
        return compare(saved.load(options.old), saved.load(options.new))
    if options.command == "memory":
        from stridewise_bench.children.memory import measure_loader_memory, measure_memory

        return (
            measure_loader_memory(options.epochs)
            if options.loader
            else measure_memory(options.side, options.ops)
        )
    if options.command == "startup":
        from stridewise_bench.children.startup import measure_startup

        return measure_startup()
    from stridewise_bench.suite import choose_cases

    table = Table("Cases", ["family", "case", "source", "shapes"], [], text_columns=4)
    for case in choose_cases(options):
        table.rows.append([case.family, case.name, case.source, case.shapes])
    return Report([table])


def _publish(report: Report, options: Namespace) -> None:
    try:
        if options.markdown:
            _write(options.markdown, to_markdown(report))
    finally:
        show(report)


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BenchError(f"cannot write {path}: {error.strerror}") from error
