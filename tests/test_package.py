"""The package as a newcomer meets it: its import and its names."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import jaxggm as gg

ROOT = Path(__file__).parents[1]


def test_importing_needs_no_extra_and_changes_no_setting():
    script = (
        "import sys, jax; before = dict(jax.config.values); import jaxggm;"
        "assert all(jax.config.values[name] == value for name, value in before.items());"
        "assert not {'pandas', 'matplotlib', 'networkx', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


def test_every_public_name_resolves():
    assert all(getattr(gg, name) is not None for name in dir(gg))
    with pytest.raises(AttributeError):
        _ = gg.missing


LAYERS = [
    "_runtime",
    "_linalg",
    "_solvers",
    "penalties",
    "_nodewise",
    "_results",
    "_inputs",
    "_execution",
    "_estimators",
    "_selection",
    "_report",
]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    package, allowed = ROOT / "jaxggm", LAYERS[: LAYERS.index(layer) + 1]
    paths = [*package.glob(f"{layer}/**/*.py"), *package.glob(f"{layer}.py")]
    used = {(*name.split("."), "")[:2] for path in paths for name in imports_of(path)}
    assert {second for first, second in used if first == "jaxggm"} <= set(allowed)
    assert used and ("jax", "_src") not in used
    if layer != "_report":
        assert not {first for first, _ in used} & {"pandas", "matplotlib", "networkx", "sklearn"}


TRACER_TESTS = {"is_traced", "is_eager", "is_staging", "Tracer"}
# The runtime, the executor and the input boundary, which includes the reader of users' splits.
MAY_TEST_FOR_TRACERS = ("_runtime/", "_execution/", "_inputs/", "learn/_splits.py")


def list_files_that_use(identifiers):
    package = ROOT / "jaxggm"
    return {
        path.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if {getattr(node, field, None) for field in ("id", "attr", "name")} & identifiers
    }


def test_tracer_tests_stay_in_the_runtime_the_executor_and_the_input_boundary():
    files = list_files_that_use(TRACER_TESTS)
    assert "_execution/executor.py" in files
    assert {file for file in files if not file.startswith(MAY_TEST_FOR_TRACERS)} == set()


@pytest.mark.parametrize("identifier", ["run_attempt", "fit_compiled", "FALLBACK_TABLE"])
def test_only_the_executor_runs_a_solver(identifier):
    assert {file.split("/")[0] for file in list_files_that_use({identifier})} == {"_execution"}
