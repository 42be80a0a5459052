"""Rows as text, and tables between the markers of a Markdown page."""

import os
import platform
import re
from pathlib import Path
from statistics import geometric_mean

import jax

from benchmarks.measure import ACCURACY, Rival, Row

HEADER = ("Case", "jaxggm, s", "First call, s", "Memory, MB", "Error")


def machine() -> str:
    """The hardware and software that the figures come from."""
    cpuinfo = Path("/proc/cpuinfo")
    found = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    hardware = f"{found[1] if found else platform.machine()}, {cores} cores"
    if jax.default_backend() != "cpu":
        hardware = f"{jax.devices()[0].device_kind} (host: {hardware})"
    return f"{hardware}; JAX {jax.__version__}, Python {platform.python_version()}"


def number(value: float | None) -> str:
    """Three significant digits, with no exponent on large values."""
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _error(error: float | None) -> str:
    return "" if error is None else f"{error:.1e}" + ("" if error <= ACCURACY else " †")


def _own_cells(case: str, row: Row) -> list[str]:
    megabytes = None if row.memory is None else row.memory / 1e6
    return [case, number(row.seconds), number(row.first), number(megabytes), _error(row.error)]


def _ratio(row: Row, rival: Rival) -> float | None:
    return rival.seconds / row.seconds if row.seconds and rival.seconds > 0 else None


def _rival_cell(row: Row, rival: Rival) -> str:
    ratio = _ratio(row, rival)
    parts = [
        "" if ratio is None else f"**{number(ratio)}x**, {number(rival.seconds)} s",
        "" if rival.tol is None else f"tol {rival.tol:.0e}",
        "" if rival.error is None else f"error {_error(rival.error)}",
        rival.note,
    ]
    return ", ".join(filter(None, parts))


def line(case: str, row: Row) -> str:
    """One row, for the terminal."""
    own = zip(HEADER[1:], _own_cells(case, row)[1:], strict=True)
    lines = [case, "; ".join(f"{title}: {cell}" for title, cell in own if cell), row.note]
    lines += [f"{rival.name}: {_rival_cell(row, rival).replace('**', '')}" for rival in row.rivals]
    return "\n    ".join(filter(None, lines))


def summary(rows: dict[str, Row]) -> list[str]:
    """For each rival met more than once: the geometric mean ratio, the worst, and the losses."""
    ratios: dict[str, list[float]] = {}
    for row in rows.values():
        for rival in row.rivals:
            if ratio := _ratio(row, rival):
                ratios.setdefault(rival.name, []).append(ratio)
    return [
        f"- Against {name}: geometric mean **{number(geometric_mean(values))}x**, worst case "
        f"{number(min(values))}x, slower in {sum(v < 1 for v in values)} of {len(values)} cases."
        for name, values in ratios.items()
        if len(values) > 1
    ]


def table(rows: dict[str, Row]) -> str:
    """A Markdown table with a column for each rival, and without its empty columns."""
    names = list(dict.fromkeys(rival.name for row in rows.values() for rival in row.rivals))
    grid = [[*HEADER, *names, "Note"]]
    for case, row in rows.items():
        cells = {rival.name: _rival_cell(row, rival) for rival in row.rivals}
        grid.append([*_own_cells(case, row), *(cells.get(name, "") for name in names), row.note])
    columns = [(title, "---", *cells) for title, *cells in zip(*grid, strict=True) if any(cells)]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
        for cells in zip(*columns, strict=True)
    )


def with_section(page: str, suite: str, body: str) -> str:
    """The page with `body` between the suite's markers, which are appended if it has none."""
    begin, end = f"<!-- begin {suite} -->", f"<!-- end {suite} -->"
    if begin not in page:
        page += f"\n## {suite}\n\n{begin}\n{end}\n"
    before, rest = page.split(begin, 1)
    if end not in rest:
        raise ValueError(f"The page has {begin} but no {end} after it.")
    return f"{before}{begin}\n{body}\n{rest[rest.index(end) :]}"
