"""Breaks the code behind each guarantee, in a copy, and expects the test that the docs name to notice."""

import ast
import re
import shutil
import subprocess
import sys

import pytest

from tests.rig.provision import CACHE
from tests.support.program import ROOT

PACKAGES = ("topocast", "stages", "pipeline")


def _with(node, **fields):
    vars(node).update(fields)
    return node


def condition(outcome):
    return lambda node: _with(node, test=ast.Constant(outcome))


def value(source):
    return lambda node: _with(node, value=ast.parse(source, mode="eval").body)


def statement(source):
    return lambda node: ast.parse(source).body[0]


def first_argument(node):
    return _with(node, value=node.value.args[0])


def right_operand(node):
    return _with(node, value=node.value.right)


def unwrapped(node):
    return node.body


# The guarantee, the test that holds it, the comment above the statement that keeps it, and how to break that statement.
# No file, function or variable is named, so that none of them is bound by this test.
BREAKAGES = [
    (1, "test_only_a_small_loss_or_a_move_is_published", "a large loss is held", value("False")),
    (
        1,
        "test_failed_or_empty_domains_are_carried_while_the_fabric_moves_on",
        "an empty answer removes nothing",
        condition(False),
    ),
    (
        2,
        "test_one_bad_node_is_unplaced_with_a_reason_and_the_rest_is_published",
        "a bad name costs only its own node",
        condition(False),
    ),
    (
        2,
        "test_a_stuck_sink_delays_nobody_and_catches_up_with_the_newest_snapshot",
        "a slow reader holds up no other",
        statement("return"),
    ),
    (3, "test_steady_churn_cannot_starve_discovery", "no trigger pushes a batch past its bound", first_argument),
    (
        3,
        "test_a_trigger_on_every_turn_of_the_event_loop_cannot_hold_a_due_batch_back",
        "a due batch leaves before the next trigger can cancel it",
        statement("raise anyio.WouldBlock"),
    ),
    (
        3,
        "test_an_older_discovery_never_overwrites_a_newer_one_from_another_feed",
        "an older discovery never overwrites a newer one",
        condition(False),
    ),
    (4, "test_no_change_means_no_write_and_no_revision", "an empty plan writes nothing", condition(True)),
    (4, "test_drift_is_repaired_without_a_discovery", "someone else's edit is put back", statement("pass")),
    (5, "test_our_labels_leave_with_the_node_and_with_the_config", "our stale labels are removed", right_operand),
    (
        6,
        "test_mode_and_symlink_are_kept_through_a_write_and_a_rollback",
        "a file that slurmctld did not load is taken back",
        condition(False),
    ),
    (
        6,
        "test_old_slurm_gets_no_short_or_empty_block_and_only_sizes_that_stay_true",
        "an empty block is fatal to these releases",
        condition(False),
    ),
    (
        6,
        "test_a_fault_in_the_writer_never_reaches_the_file",
        "the text is checked apart from the code that wrote it",
        condition(False),
    ),
    (7, "test_names_outlive_the_switches_they_came_from", "a group keeps its name", value("{}")),
    (8, "test_an_idle_feed_makes_room_and_busy_ones_do_not", "the number of feeds is bounded", condition(False)),
    (8, "test_a_provider_that_never_answers_meets_the_deadline", "every wait has a deadline", unwrapped),
    (
        9,
        "test_configured_credentials_go_only_to_configured_endpoints",
        "a caller cannot redirect the config's credentials",
        condition(False),
    ),
    (9, "test_a_secret_that_a_server_echoes_is_masked", "servers echo secrets in their errors", first_argument),
    (
        10,
        "test_one_bad_node_is_unplaced_with_a_reason_and_the_rest_is_published",
        "the provider's own reason is passed on",
        value("[]"),
    ),
    (
        11,
        "test_a_tray_with_a_clique_of_its_own_changes_no_size",
        "a tray with a clique of its own does not set the size of every block",
        statement("self._base = min(counts)"),
    ),
    (
        12,
        "test_a_hold_comes_with_a_command_that_works_as_shown",
        "what waits for a person is never green",
        condition(False),
    ),
]


def broken(marker, mutate):
    """The one source file that has the comment, and its text with the statement below the comment broken."""
    sources = {path: path.read_text() for package in PACKAGES for path in (ROOT / package).rglob("*.py")}
    found = [path for path, source in sources.items() if marker in source]
    assert len(found) == 1, f"the comment {marker!r} is in {len(found)} files"
    source = sources[found[0]]
    line = source[: source.index(marker)].count("\n") + 2

    class Breaker(ast.NodeTransformer):
        def visit(self, node):
            return mutate(node) if isinstance(node, ast.stmt) and node.lineno == line else self.generic_visit(node)

    text = ast.unparse(Breaker().visit(ast.parse(source)))
    assert text != ast.unparse(ast.parse(source)), f"no statement follows {marker!r}"
    return found[0].relative_to(ROOT), text


def file_of(test):
    (path,) = (path for path in (ROOT / "tests").rglob("test_*.py") if f"def {test}(" in path.read_text())
    return path.relative_to(ROOT)


def test_the_docs_name_these_tests_and_only_tests_that_exist():
    rows = re.findall(r"(?m)^\| (\d+) \|(.*)", (ROOT / "docs/guarantees.md").read_text())
    named = {(int(number), test) for number, text in rows for test in re.findall(r"`(test_\w+)`", text)}
    assert named == {(number, test) for number, test, *_ in BREAKAGES}
    assert {number for number, test in named if file_of(test)} == set(range(1, 13))


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy")
    for part in (*PACKAGES, "tests"):
        shutil.copytree(ROOT / part, folder / part)
    shutil.copy(ROOT / "pyproject.toml", folder)
    # This folder is on the path of the programs that tests start, which must run the copy too.
    for package in PACKAGES:
        (folder / "tests/support/site" / package).symlink_to(folder / package)
    return folder


@pytest.mark.parametrize(
    ("number", "test", "comment", "mutate"), BREAKAGES, ids=[f"{n}-{test}" for n, test, *_ in BREAKAGES]
)
def test_breaking_a_guarantee_fails_its_test(copy, number, test, comment, mutate, monkeypatch):
    name, text = broken(f"# Guarantee {number}: {comment}.", mutate)
    source = (ROOT / name).read_text()
    monkeypatch.setenv("TOPOCAST_RIG", str(CACHE))
    (copy / name).write_text(text)
    try:
        command = [sys.executable, "-B", "-m", "pytest", "-xq", f"{file_of(test)}::{test}"]
        done = subprocess.run(command, cwd=copy, capture_output=True, text=True, check=False)
    finally:
        (copy / name).write_text(source)
    if " skipped" in done.stdout:
        pytest.skip(f"{test} cannot run here")
    assert re.search(r"(?m)^FAILED ", done.stdout), done.stdout
