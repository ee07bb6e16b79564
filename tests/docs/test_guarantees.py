"""Breaks the code behind each guarantee, in a copy, and expects the test that the docs name to notice."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.rig.provision import CACHE
from tests.support.program import ROOT

# The guarantee, the test that holds it, and a file in which one text is replaced by another.
BREAKAGES = [
    (
        1,
        "test_only_a_small_loss_or_a_move_is_published",
        ("stages/diff/guard.py", "ALWAYS_ALLOWED = 2", "ALWAYS_ALLOWED = 99"),
    ),
    (
        1,
        "test_failed_or_empty_domains_are_carried_while_the_fabric_moves_on",
        ("stages/diff/facets.py", "domains_of=carried(domains)", "domains_of=()"),
    ),
    (
        2,
        "test_one_bad_node_is_unplaced_with_a_reason_and_the_rest_is_published",
        ("pipeline/model/inventory.py", "if not all(map(is_host_name, members)):", "if False:"),
    ),
    (
        2,
        "test_a_stuck_sink_delays_nobody_and_catches_up_with_the_newest_snapshot",
        ("pipeline/runtime/fanout.py", "mailbox.receive_nowait()", "return"),
    ),
    (3, "test_steady_churn_cannot_starve_discovery", ("stages/debounce.py", "min(now + quiet, latest)", "now + quiet")),
    (
        3,
        "test_a_trigger_on_every_turn_of_the_event_loop_cannot_hold_a_due_batch_back",
        ("stages/debounce.py", "outbox.send_nowait(batch)", "await outbox.send(batch)"),
    ),
    (
        3,
        "test_an_older_discovery_never_overwrites_a_newer_one_from_another_feed",
        ("topocast/service/requests/jobs.py", "if not is_newest:", "if False:"),
    ),
    (
        4,
        "test_no_change_means_no_write_and_no_revision",
        ("stages/sink/__init__.py", "if plan.changes and not plan.wait", "if not plan.wait"),
    ),
    (
        4,
        "test_drift_is_repaired_without_a_discovery",
        ("stages/sink/__init__.py", "self._look_by(soonest)", "pass"),
    ),
    (
        5,
        "test_our_labels_leave_with_the_node_and_with_the_config",
        ("stages/sink/engines/labels/__init__.py", "{}, self._marked(node),", "{}, list(node.labels),"),
    ),
    (
        6,
        "test_mode_and_symlink_are_kept_through_a_write_and_a_rollback",
        ("stages/sink/engines/slurm/safe_write.py", "if undo := record.undo:", "if undo := None:"),
    ),
    (
        6,
        "test_old_slurm_gets_no_short_or_empty_block_and_only_sizes_that_stay_true",
        ("stages/sink/engines/slurm/old_slurm.py", "if not block.nodes:", "if False:"),
    ),
    (
        6,
        "test_a_fault_in_the_writer_never_reaches_the_file",
        ("stages/sink/engines/slurm/render.py", "if fault := why_fatal(", "if fault := None and why_fatal("),
    ),
    (
        7,
        "test_names_outlive_the_switches_they_came_from",
        ("stages/diff/names.py", "if not renamed:", "if True:"),
    ),
    (
        8,
        "test_an_idle_feed_makes_room_and_busy_ones_do_not",
        ("topocast/service/feeds.py", "            self._make_room()\n", ""),
    ),
    (
        8,
        "test_a_provider_that_never_answers_meets_the_deadline",
        ("pipeline/supervision.py", "move_on_after(timeout)", "move_on_after(None)"),
    ),
    (
        9,
        "test_configured_credentials_go_only_to_configured_endpoints",
        ("topocast/service/requests/validator.py", "if redirected and", "if False and"),
    ),
    (
        9,
        "test_a_secret_that_a_server_echoes_is_masked",
        ("pipeline/errors.py", "redact(str(error))", "str(error)"),
    ),
    (
        10,
        "test_one_bad_node_is_unplaced_with_a_reason_and_the_rest_is_published",
        ("stages/normalize/__init__.py", "fabric.reasons.get(name)", "None"),
    ),
]


def file_of(test):
    (path,) = (path for path in (ROOT / "tests").rglob("test_*.py") if f"def {test}(" in path.read_text())
    return path.relative_to(ROOT)


def test_the_docs_name_these_tests_and_only_tests_that_exist():
    rows = re.findall(r"(?m)^\| (\d+) \|(.*)", (ROOT / "docs/guarantees.md").read_text())
    named = {(int(number), test) for number, text in rows for test in re.findall(r"`(test_\w+)`", text)}
    assert named == {(number, test) for number, test, _ in BREAKAGES}
    assert {number for number, test in named if file_of(test)} == set(range(1, 11))


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copy")
    for part in ("topocast", "stages", "pipeline", "tests"):
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    return folder


@pytest.mark.parametrize(("number", "test", "edit"), BREAKAGES, ids=[f"{n}-{test}" for n, test, _ in BREAKAGES])
def test_breaking_a_guarantee_fails_its_test(copy, number, test, edit, monkeypatch):
    name, right, wrong = edit
    source = (ROOT / name).read_text()
    assert source.count(right) == 1, f"{name} has changed: break guarantee {number} in another way"
    monkeypatch.setenv("TOPOCAST_RIG", str(CACHE))
    (copy / name).write_text(source.replace(right, wrong))
    try:
        command = [sys.executable, "-B", "-m", "pytest", "-xq", f"{file_of(test)}::{test}"]
        done = subprocess.run(command, cwd=copy, capture_output=True, text=True, check=False)
    finally:
        (copy / name).write_text(source)
    if " skipped" in done.stdout:
        pytest.skip(f"{test} cannot run here")
    assert re.search(r"(?m)^FAILED ", done.stdout), done.stdout
