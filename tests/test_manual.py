"""Every code block of the README and the docs, and every example, run as a user's script."""

import ast
import re
import sys
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))

# Smaller values for the constants at the top of an example. The others run as they are.
SMALL = {
    "edge_features": {"STEPS": 3},
    "ebic_curves": {"SIZES": [100], "REPLICATES": 2},
    "joint_roc": {"P": 20, "REPLICATES": 1},
    "outside_network": {"GRID": 4},
    "lattice": {"PICTURE": (16, 100), "CURVE": (16, 100)},
    "penalty_network": {"TRAIN": 8, "TEST": 8, "STEPS": 3},
    "rbm_digits": {"EPOCHS": 2, "SWEEPS": 10},
    "study": {"P": 6, "REPLICATES": 2, "SIZES": [60]},
}


def code_of(page):
    """The page with all but its Python blanked out, so that tracebacks give the page's lines."""
    parts = re.split(r"(?<=```python\n)(.*?)(?=```)", page.read_text("utf-8"), flags=re.DOTALL)
    return "".join(part if i % 2 else "\n" * part.count("\n") for i, part in enumerate(parts))


def with_constants(source, values):
    """The syntax tree of a script, with other values for some of its top-level assignments."""
    tree = ast.parse(source)
    assignments = {
        ast.unparse(node.targets[0]): node for node in tree.body if isinstance(node, ast.Assign)
    }
    for name, value in values.items():
        assignments[name].value = ast.parse(repr(value), mode="eval").body
    return tree


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a script with no arguments in an empty folder, and return its variables."""

    def run_script(code, path):
        monkeypatch.setattr(sys, "argv", [str(path)])
        variables = {"__name__": "__main__"}
        exec(compile(code, path, "exec"), variables)
        return variables

    monkeypatch.chdir(tmp_path)
    yield run_script
    plt.close("all")
    jax.clear_caches()


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[] if page.parent == ROOT else pytest.mark.slow)
        for page in PAGES
        if "```python" in page.read_text("utf-8")
    ],
)
def test_the_code_of_a_page_runs(page, run):
    code = code_of(page).replace("RESAMPLES = 1000", "RESAMPLES = 20")
    assert code.strip()
    run(code, page)


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.stem)
def test_an_example_saves_its_picture(example, run, tmp_path, capsys):
    run(with_constants(example.read_text("utf-8"), SMALL.get(example.stem, {})), example)
    assert plt.imread(tmp_path / f"{example.stem}.png")[..., :3].std() > 0
    assert not re.search(r"\bnan\b", capsys.readouterr().out, re.IGNORECASE)


@pytest.mark.slow
def test_the_answers_of_the_example_of_graph_queries(run):
    example = ROOT / "examples" / "graph_queries.py"
    found = run(example.read_text("utf-8"), example)
    assert set(found["graph"].edges) == {divmod(e, 10) for e in (12, 13, 23, 24, 34, 45, 46, 56)}
    assert found["cliques"] == [[1, 2, 3], [2, 3, 4], [4, 5, 6]] and found["split_by_4"]
    assert (found["boundary"], found["blanket"], found["in_dag"]) == ([4], [1, 3, 4], [True, False])
