"""Prometheus's own checker, unpacked from Debian's package so that no server gets installed and started."""

import shutil

from tests.rig.provision import CACHE, exclusively, fetch, unavailable

_UNPACK = 'mkdir -p "$0" && cd "$0" && (apt-get download promtool || apt-get download prometheus) && dpkg -x ./*.deb .'


def promtool():
    unpacked = CACHE / "promtool/usr/bin/promtool"
    with exclusively("promtool"):
        if not shutil.which("promtool") and not unpacked.exists():
            fetch("sh", "-c", _UNPACK, CACHE / "promtool")
    return shutil.which("promtool") or shutil.which(unpacked) or unavailable("promtool", "put it on PATH")
