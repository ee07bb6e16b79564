import json
import logging
from datetime import UTC, datetime

from pipeline.secrets import protect, redact
from pipeline.telemetry import logs


def test_repeated_lines_are_limited_and_the_gap_is_told(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(logs.time, "monotonic", lambda: now[0])
    log = logs.Log()
    for number in range(1000):
        log.warning(f"in a request, key{number} is unknown", error="x" * 100_000 if number < 1 else "")
    log.warning("a sink is failing")
    now[0] = 61
    log.emit(logging.WARNING, "in a request, another", {})
    lines = [json.loads(line) for line in capsys.readouterr().err.splitlines()]
    assert len(lines) == logs.MAX_WARNINGS + 2
    assert len(lines[0]["error"]) < 2 * logs.MAX_FIELD_LENGTH
    assert ("similar_lines" in lines[-3], lines[-2]["event"]) == (True, "a sink is failing")
    assert lines[-1]["similar_lines_dropped"] == 1000 - logs.MAX_WARNINGS


def test_a_line_has_its_fields_and_traceback_and_no_secret(capsys):
    protect("hunter2-hunter2")
    logs.Log().error(
        "a sink failed", sink="a", nodes=["n1"], revision=3, cause=None, exc_info=OSError("hunter2-hunter2")
    )
    line = json.loads(capsys.readouterr().err)
    assert datetime.fromisoformat(line.pop("timestamp")).tzinfo == UTC
    assert line.pop("exception") == f"OSError: {redact('hunter2-hunter2')}" != "OSError: hunter2-hunter2"
    assert line == {"event": "a sink failed", "level": "error", "sink": "a", "nodes": ["n1"], "revision": 3}
