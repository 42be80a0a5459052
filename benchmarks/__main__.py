"""Race jaxggm against the installed peers, and rewrite the tables of docs/benchmarks.md."""

import argparse
import os
import pkgutil
import sys
import time
import traceback
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import jax

from benchmarks import report, suites
from benchmarks.inputs import Inputs
from benchmarks.measure import Row
from benchmarks.peers import R_PACKAGES, explain, installed

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "benchmarks.md"
SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]
CORE = ["single", "paths", "batches", "joint"]
PEERS = [*R_PACKAGES, "pyhuge", "sklearn", "gglasso"]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "suites", nargs="*", help=f"any of {', '.join(SUITES)}, or all (default: {', '.join(CORE)})"
    )
    add("--data", type=Path, help="the folder of real data (default: shared/data by the checkout)")
    add("--output", type=Path, help="the page to write (default: docs/benchmarks.md)")
    add("--quick", action="store_true", help="tiny cases, written only to an explicit --output")
    args = parser.parse_args()
    if unknown := set(args.suites) - {*SUITES, "all"}:
        parser.error(f"no suite {', '.join(sorted(unknown))}; choose from {', '.join(SUITES)}, all")
    if args.data and not args.data.is_dir():
        parser.error(f"{args.data} is not a folder")
    return args


def chosen(names: list[str]) -> list[str]:
    """The suites to run. gpu_counts runs only if it is named, and so does gpu on a CPU."""
    gpu = [] if jax.default_backend() == "cpu" else ["gpu"]
    if "all" in names:
        names = [*CORE, *gpu, *(name for name in SUITES if not name.startswith("gpu")), *names]
    return [name for name in dict.fromkeys(names or [*CORE, *gpu]) if name != "all"]


def attempt(case: Callable[[], Row]) -> Row:
    try:
        return case()
    except Exception as error:
        traceback.print_exc()
        return Row(note=explain(error))


def main() -> int:
    args = parse()
    # Some cases run in a child process, which needs room on the same GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "0"  # a first call must compile
    jax.config.update("jax_enable_compilation_cache", False)
    inputs = Inputs(args.data or ROOT.parent / "shared" / "data", args.quick)
    page = args.output or (None if args.quick else PAGE)
    print(report.machine())
    print("Peers not installed:", ", ".join(p for p in PEERS if not installed(p)) or "none")
    failures = 0
    for suite in chosen(args.suites):
        print(f"\n== {suite}", flush=True)
        start, rows = time.perf_counter(), {}
        for name, case in import_module(f"benchmarks.suites.{suite}").cases(inputs):
            rows[name] = attempt(case)
            print(report.line(name, rows[name]), flush=True)
        failures += sum(row.seconds is None and row.first is None for row in rows.values())
        summary = report.summary(rows)
        print(*summary, f"({time.perf_counter() - start:.0f} s)", sep="\n", flush=True)
        if page:
            source = (
                f"`python -m benchmarks {suite}{' --quick' * args.quick}` on {report.machine()}."
            )
            body = "\n\n".join(filter(None, [source, report.table(rows), "\n".join(summary)]))
            text = page.read_text("utf-8") if page.exists() else "# Benchmarks\n"
            page.write_text(report.with_section(text, suite, body), "utf-8")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
