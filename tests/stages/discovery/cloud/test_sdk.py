"""The SDKs are optional, and never hold the process."""

import json
import subprocess
import sys

import pytest

from stages.discovery.registry import PROVIDERS
from tests.support.components import make_provider

EXTRAS = ["aws", "gcp", "oci", "nebius"]
# A module that is `None` in sys.modules can be neither found nor imported.
WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["aiobotocore", "botocore", "google.auth", "oci", "nebius", "grpc", "cryptography"]))
"""
MAIN = "from topocast.cli import main; main()"


def python(code, *arguments, stdin=""):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120, check=False)


@pytest.mark.parametrize(
    ("extra", "command", "sinks"),
    [
        ("aws", "validate", []),
        ("gcp", "serve", []),
        ("oci", "validate", [{"engine": "k8s"}]),
        ("nebius", "serve", [{"engine": "k8s"}]),
    ],
)
def test_a_missing_extra_gives_the_command_that_installs_it(tmp_path, extra, command, sinks):
    config = {"provider": extra, "sinks": sinks, "http": {"host": "127.0.0.1"}}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    done = python(WITHOUT_EXTRAS + MAIN, command, "-c", tmp_path / "config.yaml")
    assert done.returncode == 2
    assert f"pip install '.[{extra}]'" in done.stderr
    assert "Traceback" not in done.stderr


def test_without_extras_every_provider_loads_and_every_simulator_runs():
    simulators = [name for name in PROVIDERS.names() if name.endswith("-sim")]
    simulators = [name for name in simulators if name not in ("infiniband-sim", "lldp-sim")]
    code = f"""
import anyio
from stages.discovery.registry import PROVIDERS
from tests.support.components import make_provider
for name in PROVIDERS.names():
    PROVIDERS.load(name)
for name in {simulators}:
    print(len(anyio.run(make_provider(name, {{"modelFileName": "medium"}}).discover, None).fabric.paths))
"""
    done = python(WITHOUT_EXTRAS + code)
    assert done.stdout.split() == ["16"] * len(simulators), done.stderr


def test_building_a_provider_imports_no_sdk():
    code = f"""
import sys
from tests.support.components import make_provider
for name in {EXTRAS}:
    make_provider(name)
print(*{{"aiobotocore", "botocore", "google.auth", "oci", "nebius", "grpc", "aiohttp"}} & set(sys.modules), end="")
"""
    done = python(code)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_a_stuck_sdk_call_meets_a_deadline_and_lets_the_process_end():
    code = """
import anyio, threading
from stages.discovery.providers.clouds import sdk
sdk.CALL_SECONDS = 0.2
anyio.run(sdk.in_thread, threading.Event().wait, "the call")
"""
    assert "the call did not finish within 200ms" in python(code).stderr


def test_tests_cannot_leave_loopback():
    for name in EXTRAS:
        assert make_provider(name).metadata_service.url.startswith("http://127.0.0.1:9/")
    # The event is raised by hand, so that no socket is opened even if the guard is broken.
    done = python("import sys; sys.audit('socket.connect', None, ('192.0.2.1', 80))")
    assert "tests may only reach loopback" in done.stderr
