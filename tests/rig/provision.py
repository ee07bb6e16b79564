"""Where the real components are kept between runs, and what happens when one cannot be had."""

import fcntl
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

# Read at import, before the tests are given an empty home.
ORIGINAL_ENVIRONMENT = dict(os.environ)
CACHE = Path(os.environ.get("TOPOCAST_RIG") or Path.home() / ".cache" / "topocast-rig")
# Other people's files: CRDs in crds/, real captures in fabrics/public/.
_OUTSIDE_FILES = os.environ.get("TOPOCAST_TEST_FILES")
# The CRDs' names, and the few of their rules that topocast relies on.
_STAND_INS = Path(__file__).parents[1] / "data" / "stand-ins"


def unavailable(what, how):
    """Skip, saying how to get the component. In CI, fail."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not available: {how}")


def outside_file(name):
    path = Path(_OUTSIDE_FILES or _STAND_INS) / name
    if not path.exists():
        pytest.skip(f"{name} is not part of this project: see CONTRIBUTING.md for TOPOCAST_TEST_FILES")
    return path


@contextmanager
def exclusively(name):
    """Hold a lock that other test processes respect."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def fetch(*command):
    """Run an installer with the user's own environment."""
    return subprocess.run([*map(str, command)], env=ORIGINAL_ENVIRONMENT, capture_output=True, text=True, check=False)
