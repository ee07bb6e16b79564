"""Every benchmark at its small size. Counts are asserted, and times never."""

import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from bench.__main__ import main
from bench.figures import Skipped, compared, count, percentile
from bench.rows import ROWS
from tests.rig import provision
from tests.support.program import ROOT

# In the order in which each row reports them.
COUNTS = {
    "history": [4],
    "check": [0, 20800, 20800],
    "growth": [0],
    "placement": [1, 0, 1, 0, 0, 0, 2, 0, 1, 0, 2, 0, 1, 0],
    "capture": [0],
    "model": [0, 0],
    "startup": [0, 0],
    "label": [72],
    "change": [2, 0, 10, 0],
    "rest": [0, 0],
    "scaling": [0],
    "probes": [1, 0],
    "callers": [0],
    "tracing": [21, 7, 7],
    "page": [0],
    "soak": [0, 0, 0],
}


@pytest.mark.parametrize("row", ROWS)
def test_a_row_runs_and_its_counts_are_right(row):
    if row != "model" and not os.environ.get("CI"):
        pytest.skip("the rows take minutes: set CI=1 to run them all")
    rig = {"TOPOCAST_RIG": str(provision.CACHE)}
    command = [sys.executable, "-m", "bench", "--small", "--json", row]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | rig, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout)["rows"][row]
    if result["skipped"]:
        pytest.skip(result["skipped"])
    assert [figure["value"] for figure in result["figures"] if figure.get("is_count")] == COUNTS[row]
    assert any("holds" in figure and not figure.get("is_count") for figure in result["figures"])


def run_with(monkeypatch, figures, *arguments):
    async def row(size, folder):
        return figures

    async def lacking(size, folder):
        raise Skipped("no etcd")

    for name in ROWS:
        monkeypatch.setitem(ROWS, name, row if name == "model" else lacking)
    return CliRunner().invoke(main, arguments)


def test_a_missed_time_is_shown_and_a_wrong_count_fails(monkeypatch):
    slow = run_with(monkeypatch, [compared("work", [(3, 1)], "s", "yardstick", 2)], "model")
    assert slow.exit_code == 0
    assert " ".join(slow.stdout.splitlines()[-1].split()) == "model work 3 s 1 s, yardstick 3.00 ratio <= 2 MISSED"
    wrong = run_with(monkeypatch, [count("lists", 1)], "model")
    assert wrong.exit_code == 1
    assert "WRONG" in wrong.stdout


def test_by_default_all_rows_but_the_soak_run_and_a_skipped_one_says_why(monkeypatch):
    shown = run_with(monkeypatch, []).stdout
    assert shown.count("was skipped: no etcd") == len(ROWS) - 2
    assert "soak" not in shown


def test_a_ratio_is_the_median_of_the_pairs_own_ratios():
    figure = compared("work", [(1, 2), (30, 10), (4, 20)], "s", "yardstick", 0.5)
    assert (figure.value, figure.baseline, figure.ratio, figure.holds) == (4, 10, 0.5, True)
    assert percentile(range(1, 41), 0.95) == 38
