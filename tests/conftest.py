import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.site import sitecustomize

pytest_plugins = ["tests.support.fixtures", "tests.rig.fixtures"]

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# Workers take whole files in this order, so that the quick ones fill the gaps at the end.
_SLOWEST = ("e2e/test_page.py", "e2e/test_replicas.py", "bench/", "docs/", "shipping/", "e2e/", "simulation/")

# Nothing listens here, so a client that falls back on a metadata service fails at once, on loopback.
NOWHERE = "127.0.0.1:9"
_OUTSIDE = (
    "AWS_",
    "GOOGLE_",
    "CLOUDSDK_",
    "OCI_",
    "NEBIUS_",
    "LAMBDA_",
    "IAM_TOKEN",
    "KUBE",
    "OTEL_",
    "SLURM_",
    "XDG_",
)


def pytest_collection_modifyitems(items):
    items.sort(key=_turn)


def _turn(item):
    name = item.nodeid.removeprefix("tests/")
    return next((turn for turn, start in enumerate(_SLOWEST) if name.startswith(start)), len(_SLOWEST))


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path_factory):
    """An empty home, no ambient credentials, and every metadata address on loopback."""
    for name in list(os.environ):
        if name.startswith(_OUTSIDE) or name.lower().endswith("_proxy") or name == "STATE_DIRECTORY":
            monkeypatch.delenv(name)
    variables = {
        "HOME": str(tmp_path_factory.mktemp("home")),
        "PYTHONPATH": str(Path(sitecustomize.__file__).parent),
        # No test reaches a public host, and parsing the system's authorities is a tenth of a server's start.
        "SSL_CERT_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{NOWHERE}",
        "NO_GCE_CHECK": "true",
        "GCE_METADATA_HOST": NOWHERE,
        "GCE_METADATA_IP": NOWHERE,
        "OCI_METADATA_BASE_URL": f"http://{NOWHERE}/opc/v2",
        "TOPOCAST_METADATA_URL": f"http://{NOWHERE}",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def anyio_backend():
    return "asyncio"
