import os
import subprocess

import pytest

from tests.rig.provision import ORIGINAL_ENVIRONMENT

# The line with which the demo reports the rewired node.
DEMO_RESULT = "+ SwitchName=leaf2 Nodes=gpu[07,19-36]"

slow = pytest.mark.skipif(
    not os.environ.get("TOPOCAST_TEST_PACKAGES"), reason="takes minutes: set TOPOCAST_TEST_PACKAGES=1 to run it"
)


def run(*command, env=None, cwd=None):
    """The output of a command that must succeed. It gets the user's own environment, since builds fetch packages."""
    environment = {name: value for name, value in ORIGINAL_ENVIRONMENT.items() if name != "PYTHONPATH"} | (env or {})
    done = subprocess.run([*map(str, command)], env=environment, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout
