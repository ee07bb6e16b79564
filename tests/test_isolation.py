"""The guard is tried on audit events alone, so that a broken guard would still send nothing."""

import subprocess
import sys

import pytest

from tests.support.site.sitecustomize import OutsideAddressRefused


@pytest.mark.parametrize(
    "event", [("socket.connect", None, ("192.0.2.1", 80)), ("socket.getaddrinfo", "example.invalid", 80, 0, 0, 0)]
)
def test_addresses_beyond_loopback_are_refused_here_and_in_child_processes(event):
    with pytest.raises(OutsideAddressRefused):
        sys.audit(*event)
    child = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.audit(*{event!r})"], capture_output=True, check=False
    )
    assert b"OutsideAddressRefused" in child.stderr
