"""Two saved runs, side by side."""

from stridewise_bench.errors import BenchError
from stridewise_bench.report.summary import ratio_bounds
from stridewise_bench.report.table import Cell, Report, Table, duration, ratio_cell
from stridewise_bench.results import OURS, Result, Run, score

# Smaller changes than this are within the noise between two runs.
_NOTABLE = 1.1


def compare(old: Run, new: Run) -> Report:
    if (old.suite, old.contended) != (new.suite, new.contended):
        raise BenchError(f"the runs are of different kinds: '{old.command}' and '{new.command}'")
    before, after = _timed_by_label(old), _timed_by_label(new)
    shared = [label for label in after if label in before]
    if not shared:
        raise BenchError("the runs have no timed case in common")
    speedups = {
        label: before[label].timings[OURS].median / after[label].timings[OURS].median for label in shared
    }

    def figures(labels: list[str]) -> list[Cell]:
        return [
            ratio_cell(score(speedups[label] for label in labels), 1 / _NOTABLE, _NOTABLE),
            ratio_cell(score(before[label].ratio for label in labels), *ratio_bounds(old)),
            ratio_cell(score(after[label].ratio for label in labels), *ratio_bounds(new)),
        ]

    rows: list[list[str | Cell]] = [
        [label, *(duration(run[label].timings[OURS].median) for run in (before, after)), *figures([label])]
        for label in sorted(shared, key=speedups.__getitem__)
    ]
    rows.append(["geometric mean", "", "", *figures(shared)])
    columns = ["case", "old", "new", "speed-up", "old ratio", "new ratio"]

    notes = [
        f"{key} differs: {value} before, {new.machine.get(key, 'absent')} now."
        for key, value in old.machine.items()
        if key != "date" and new.machine.get(key) != value
    ]
    if reshaped := sum(before[label].shapes != after[label].shapes for label in shared):
        notes.append(f"Shapes differ in {reshaped} of the cases: compare their ratios, not their times.")
    if unmatched := len(before.keys() ^ after.keys()):
        notes.append(f"Left out, as timed in only one run: {unmatched} of the cases.")
    notes += [f"FAILED in the new run: {result.family}: {result.name}" for result in new.failures]
    return Report([Table("Changes, worst first", columns, rows)], notes)


def _timed_by_label(run: Run) -> dict[str, Result]:
    return {
        f"{result.family}: {result.name}" + (f" {result.shapes}" if run.suite == "sweep" else ""): result
        for result in run.results
        if OURS in result.timings
    }
