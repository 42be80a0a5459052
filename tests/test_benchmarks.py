"""The benchmark harness: the search for equal accuracy, and the tables that it writes."""

import math

import pytest

from benchmarks import report
from benchmarks.__main__ import PAGE, SUITES, attempt
from benchmarks.measure import Rival, Row, loosest


@pytest.mark.parametrize(
    "error_at",
    [
        lambda tol: 70 * tol,
        lambda tol: 0.02 * tol,
        lambda tol: 2 * tol**0.5,
        lambda tol: 0.0,
        lambda tol: math.nan if tol > 2e-7 else 0.0,
    ],
)
def test_search_agrees_with_trying_every_tolerance(error_at):
    ladder = [10 ** (-rung / 2) for rung in range(25)]
    expected = next(tol for tol in ladder if error_at(tol) <= 1e-4)
    found = loosest("peer", lambda tol: (1 / tol, tol), error_at)
    assert found == Rival("peer", 1 / expected, error_at(expected), expected)


def test_search_is_short_and_marks_a_peer_that_is_never_accurate():
    runs = []
    loosest("peer", lambda tol: (runs.append(tol), tol), lambda tol: 70 * tol)
    assert len(runs) == 3
    stuck = loosest("peer", lambda tol: (2.0, tol), lambda tol: 1e-2)
    assert "error 1.0e-02 †" in report.table({"case": Row(1.0, rivals=(stuck,))})


def test_table_keeps_losses_and_failures():
    rows = {
        "win": Row(1.0, rivals=(Rival("peer", 8.0),)),
        "loss": Row(2.0, rivals=(Rival("peer", 1.0),)),
        "peer broke": Row(2.0, rivals=(Rival("peer", math.nan, note="raised"),)),
        "broke": attempt(lambda: 1 / 0),
    }
    assert report.table(rows).splitlines() == [
        "| Case | jaxggm, s | peer | Note |",
        "| --- | --- | --- | --- |",
        "| win | 1 | **8x**, 8 s |  |",
        "| loss | 2 | **0.5x**, 1 s |  |",
        "| peer broke | 2 | raised |  |",
        "| broke |  |  | failed: ZeroDivisionError: division by zero |",
    ]
    assert report.summary(rows) == [
        "- Against peer: geometric mean **2x**, worst case 0.5x, slower in 1 of 2 cases."
    ]


def test_rewriting_changes_only_the_suite_that_ran():
    page = "top\n<!-- begin a -->\nold\n<!-- end a -->\n<!-- begin b -->\nkept\n<!-- end b -->\n"
    assert report.with_section(page, "a", "new") == page.replace("old", "new")
    assert report.with_section(page, "c", "new") == (
        page + "\n## c\n\n<!-- begin c -->\nnew\n<!-- end c -->\n"
    )
    with pytest.raises(ValueError, match="end a"):
        report.with_section("<!-- begin a -->\ntext", "a", "new")


def test_every_suite_has_a_place_in_the_docs():
    page = PAGE.read_text("utf-8")
    assert [suite for suite in SUITES if f"<!-- begin {suite} -->" not in page] == []
