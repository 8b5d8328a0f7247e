"""The results as JSON, as a Markdown table and as a chart."""

import json
import platform
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean

from zoo.cli.tools.doctor import processor
from zoo.host.cores import usable_cores
from zoo_benchmarks.cases import Case
from zoo_benchmarks.contestants import CONTESTANTS
from zoo_benchmarks.race import Result, Row

AHEAD, BEHIND, INK = "#2a78b5", "#d1603d", "#333333"


def machine(rows: Sequence[Row]) -> str:
    names = dict.fromkeys(name for row in rows for name, result in row.results.items() if result.ms)
    versions = [f"{CONTESTANTS[name].title} {version(CONTESTANTS[name].package)}" for name in names]
    gpu = ""
    if any(row.case.target == "opencl" for row in rows):
        from zoo_opencl.choosing import choose_device

        device = choose_device(None)
        gpu = f"{device}, driver {device.handle.driver_version}. "
    return (
        f"{processor()}, {usable_cores()} cores. {gpu}{', '.join([f'Python {platform.python_version()}', *versions])}."
    )


def save(rows: Sequence[Row], stem: Path) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    record = {"machine": machine(rows), "rows": [{**asdict(row), "ratio": row.ratio} for row in rows]}
    Path(f"{stem}.json").write_text(json.dumps(record, indent=1) + "\n")
    Path(f"{stem}.md").write_text(markdown(rows))


def load(stem: Path) -> list[Row]:
    return [
        Row(
            Case(**row["case"]),
            row["weights"],
            row["inputs"],
            row["threads"],
            {name: Result(**result) for name, result in row["results"].items()},
            row["limit_ms"],
        )
        for row in json.loads(Path(f"{stem}.json").read_text())["rows"]
    ]


def line(row: Row) -> str:
    cells = [f"{name} {result.left_out or _cell(result)}" for name, result in row.results.items()]
    return f"{row.case}{_marks(row)}: {'; '.join(cells)}; ratio {_ratio(row)}"


def markdown(rows: Sequence[Row]) -> str:
    names = [name for name in CONTESTANTS if any(name in row.results for row in rows)]
    table = [
        ["Model", "Type", "Conditions", "Dense limit", *(CONTESTANTS[name].title for name in names), "Ratio"],
        ["---"] * 3 + ["---:"] * (len(names) + 2),
    ]
    absences: dict[str, list[str]] = {}
    for row in rows:
        times = [_cell(row.results[name]) if name in row.results else "" for name in names]
        title, limit = f"`{row.case.name}`{_marks(row)}", _milliseconds(row.limit_ms) if row.limit_ms else ""
        table.append([title, row.case.dtype, row.case.conditions, limit, *times, _ratio(row)])
        for name, result in row.results.items():
            if result.left_out:
                absences.setdefault(f"{CONTESTANTS[name].title} is left out ({result.left_out})", []).append(
                    str(row.case)
                )
    notes = [
        *summary(rows),
        machine(rows),
        "Median milliseconds, at batch 1 on all cores unless stated. The ratio is the fastest peer's time over zoo's.",
    ]
    if any(row.limit_ms for row in rows):
        notes.append("The dense limit is the model's multiplies at the peak of the CPU's f32 multiply-adds.")
    if "ncnn" in names:
        notes.append("ncnn stops at a detector's last convolutions. The others decode the boxes too.")
    if any(row.weights == "random" for row in rows):
        notes.append("† Seeded random weights.")
    if any(row.inputs == "noise" for row in rows):
        notes.append("‡ Seeded noise in place of photos.")
    for absence, cases in absences.items():
        notes.append(f"{absence}: {'; '.join(cases) if len(cases) < 4 else f'{len(cases)} rows'}.")
    return "\n".join([*(f"| {' | '.join(cells)} |" for cells in table), "", *(f"- {note}" for note in notes), ""])


def summary(rows: Sequence[Row]) -> list[str]:
    ratios = {row.case: row.ratio for row in rows if row.ratio}
    if len(ratios) < 2:
        return []
    mean, worst = geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    counted = f"{len(ratios)} of {len(rows)} rows"
    return [f"The ratios' geometric mean is {mean:.2f}, over {counted}. The worst is {ratios[worst]:.2f}: {worst}."]


def chart(rows: Sequence[Row], path: Path) -> None:
    """One bar for each row's ratio."""
    import matplotlib
    from matplotlib.figure import Figure

    rows, ratios = [row for row in rows if row.ratio], [row.ratio for row in rows if row.ratio]
    with matplotlib.rc_context(
        {"svg.fonttype": "none", "svg.hashsalt": "zoo", "font.size": 9, "text.parse_math": False}
    ):
        figure = Figure(figsize=(8, 0.9 + 0.24 * len(rows)), layout="constrained")
        axes = figure.subplots()
        bars = axes.barh(range(len(rows)), ratios, 0.7, color=[AHEAD if ratio >= 1 else BEHIND for ratio in ratios])
        axes.bar_label(bars, fmt="%.2f", padding=3, color=INK, bbox={"color": "white", "pad": 0.5})
        axes.axvline(1, color=INK, linewidth=0.8)
        axes.set_yticks(range(len(rows)), [f"{row.case}{_marks(row)}" for row in rows])
        axes.set(xlim=(0, 1.1 * max([1, *ratios])), ylim=(len(rows) - 0.3, -0.7))
        axes.set_xlabel("The fastest peer's time over zoo's (above 1, zoo is faster)")
        axes.tick_params(axis="y", length=0)
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def _cell(result: Result) -> str:
    if not result.ms:
        return "n/a"
    return _milliseconds(result.ms) + (f" ({result.peak_mb:.0f} MB)" if result.peak_mb else "")


def _milliseconds(ms: float) -> str:
    return f"{ms:.3g}" if ms < 999 else f"{ms:,.0f}"


def _marks(row: Row) -> str:
    return " †" * (row.weights == "random") + " ‡" * (row.inputs == "noise")


def _ratio(row: Row) -> str:
    return f"{row.ratio:.2f}" if row.ratio else ""
