"""The tables that describe a run."""

from stridewise_bench.report.table import (
    ABSENT,
    Cell,
    Report,
    Table,
    duration,
    flagged,
    machine_note,
    ratio_cell,
)
from stridewise_bench.results import CLIFF_RISE, OURS, Result, Run, cliffs, peers_of, score

_WORST_SHOWN = 10
_BARS_OF_ALL = {"tiny": 0.5, "large": 0.8}


def ratio_bounds(run: Run, family: str = "") -> tuple[float, float]:
    """The ratio under which a case is marked as a loss, and the one from which it is a clear win."""
    if run.contended:
        return 0.5, 1.0
    return _BARS_OF_ALL.get(family, 0.5) if run.suite == "all" else 0.9, 2.0


def ratio_meaning(run: Run) -> str:
    if run.contended:
        return "Stridewise's one-thread time over its time beside a busy core"
    return "the fastest peer's time over Stridewise's"


def summarise(run: Run) -> Report:
    groups = run.series() if run.suite == "sweep" else run.families()
    if run.suite == "all":
        groups = {f"{family}: the worst case of each name": _worst_of_each(x) for family, x in groups.items()}
    tables = [_cases(run, title, results) for title, results in groups.items()]
    if len(run.results) > _WORST_SHOWN and run.peers:
        tables.append(_worst(run))
    bars = dict.fromkeys(str(ratio_bounds(run, family)[0]) for family in run.families())
    notes = [
        f"A ratio is {ratio_meaning(run)}; ! marks one under {', or '.join(bars)}. "
        "Times are medians, and IQR is the spread of Stridewise's.",
        *run.notes,
    ]
    if run.suite == "sweep":
        cliff_table = _cliffs(run)
        if cliff_table.rows:
            tables.append(cliff_table)
        else:
            notes.append(f"No cliffs: time per element never rose {CLIFF_RISE}x between sizes.")
    tables.append(_scores(run))
    return Report(tables, [*notes, *fault_notes(run), f"Command: {run.command}", machine_note(run.machine)])


def _worst_of_each(results: list[Result]) -> list[Result]:
    """A case's name ends in its dtype and layout."""
    worst: dict[str, Result] = {}
    for result in sorted(results, key=lambda result: result.ratio or 0):
        worst.setdefault(result.name.removesuffix(", strided").rpartition(", ")[0], result)
    return list(worst.values())


def fault_notes(run: Run) -> list[str]:
    return [
        f"{'FAILED' if name == OURS else name} on {result.family}: {result.name} ({result.shapes}): {fault}"
        for result in run.results
        for name, fault in result.faults.items()
    ]


def _ratio(run: Run, result: Result) -> Cell:
    if OURS in result.faults:
        return flagged("FAILED")
    return ratio_cell(result.ratio, *ratio_bounds(run, result.family))


def _median(result: Result, contender: str) -> str:
    return duration(result.timings[contender].median) if contender in result.timings else ABSENT


def _share(result: Result) -> str:
    if result.limit is None:
        return ABSENT
    binding, share = result.limit
    return f"{share:.0%} {binding[:3]}"


def _cases(run: Run, title: str, results: list[Result]) -> Table:
    peers = peers_of(results)
    rows: list[list[str | Cell]] = []
    for result in results:
        ours = result.timings.get(OURS)
        rows.append(
            [
                result.shapes if run.suite == "sweep" else result.name,
                _ratio(run, result),
                _median(result, OURS),
                f"{ours.spread:.0%}" if ours else ABSENT,
                *(_median(result, peer) for peer in peers),
                _share(result),
                duration(ours.first_call) if ours else ABSENT,
            ]
        )
    return Table(title, ["case", "ratio", OURS, "IQR", *peers, "of limit", "first call"], rows)


def _worst(run: Run) -> Table:
    rated = sorted((result for result in run.results if result.ratio), key=lambda result: result.ratio or 0)
    rows: list[list[str | Cell]] = [
        [
            f"{result.family}: {result.name}",
            result.shapes,
            ", ".join(dict.fromkeys(result.kernels)) or ABSENT,
            _ratio(run, result),
        ]
        for result in rated[:_WORST_SHOWN]
    ]
    return Table("Worst ratios", ["case", "shapes", "kernels", "ratio"], rows, text_columns=3)


def _cliffs(run: Run) -> Table:
    """Peers are shown too: when they rise with us, the cause is a cache that the data has outgrown."""

    def rise(before: Result, after: Result, contender: str) -> str:
        if contender not in before.timings or contender not in after.timings:
            return ABSENT
        return f"{after.unit_time(contender) / before.unit_time(contender):.2f}x"

    rows: list[list[str | Cell]] = [
        [
            title,
            before.shapes,
            after.shapes,
            flagged(rise(before, after, OURS)),
            *(rise(before, after, peer) for peer in run.peers),
        ]
        for title, series in run.series().items()
        for before, after in cliffs(series)
    ]
    columns = ["series", "from", "to", OURS, *run.peers]
    return Table("Cliffs: the rise in time per element", columns, rows, text_columns=3)


def _scores(run: Run) -> Table:
    rows: list[list[str | Cell]] = []
    headline = run.headline
    apart = {family: results for family, results in run.families().items() if results[0] not in headline}
    eager = {family: results for family, results in run.families().items() if family not in apart}
    for family, results in {**eager, "all eager" if apart else "all": headline, **apart}.items():
        ratios = [result.ratio for result in results if result.ratio is not None]
        figures = (score(ratios), min(ratios, default=None), max(ratios, default=None))
        cells = [ratio_cell(figure, *ratio_bounds(run, family)) for figure in figures]
        marked = sum(_ratio(run, result).tone == "bad" for result in results)
        rows.append([family, str(len(ratios)), *cells, str(marked)])
    return Table("Scores", ["family", "rated cases", "geometric mean", "worst", "best", "marked"], rows)
