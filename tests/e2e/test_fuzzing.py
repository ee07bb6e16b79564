"""schemathesis against the server's own OpenAPI document. `TOPOCAST_EXAMPLES=500` makes it a long run."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.models import file_sink, model, model_config
from tests.support.program import save

CHECKS = [f"{part}_conformance" for part in ("status_code", "content_type", "response_headers", "response_schema")]


def test_bad_input_gets_no_server_error_and_every_reply_is_as_documented(serve, tmp_path):
    save(tmp_path / "model.yaml", model("n[1-4]", "n[5-8]"))
    # With this delay no request's discovery ever starts, so whatever provider one names reaches nothing.
    config = model_config(file_sink("tree", "slurm", "tree.conf"), engine="graph", requestAggregationDelay="1h")
    server = serve(config | {"http": {"writablePaths": []}})
    server.settled()
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/v1/openapi.json"]
    command += ["--checks", ",".join(["not_a_server_error", *CHECKS])]
    command += ["--seed", "1", "--max-examples", os.environ.get("TOPOCAST_EXAMPLES", "10")]
    # An event stream has no end to wait for.
    command += ["--phases", "coverage,fuzzing", "--exclude-path", "/v1/events", "--generation-database", "none"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=1800, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in server.log
    print(done.stdout)
