"""The real pdsh, over an `ssh` that runs each command here."""

import shutil

from tests.rig.provision import unavailable

_SSH = """
while :; do case $1 in -l) shift 2;; -*) shift;; *) break;; esac; done
export HOST=$1; shift
case $HOST in down*) echo "ssh: connect to host $HOST port 22: No route to host" >&2; exit 255;; esac
exec sh -c "$*"
"""


def install_ssh(fake_command):
    """Commands see the host's name in $HOST. Hosts whose names start with `down` cannot be reached."""
    if not shutil.which("pdsh"):
        unavailable("pdsh", "install the Debian package pdsh")
    fake_command("ssh", _SSH)
    fake_command("sudo", 'exec "$@"')
