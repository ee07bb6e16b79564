"""Real lldpd daemons for hosts and switches, each in a network namespace that reaches nothing else."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.rig.provision import unavailable

_PATH = f"{os.defpath}:/usr/sbin:/sbin"
_ISOLATED = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child"]


class LldpNetwork:
    """`switches` maps a name to its MAC address. `cables` maps (host, interface) to a switch."""

    def __init__(self, switches, cables):
        self._switches, self._cables, self._ports = switches, cables, 0
        self.lldpctl = shutil.which("lldpctl", path=_PATH)
        if not self.lldpctl or not shutil.which("ip", path=_PATH):
            unavailable("lldpd", "install the Debian packages lldpd and iproute2")
        if subprocess.run([*_ISOLATED, "true"], capture_output=True, check=False).returncode:
            unavailable("a network namespace", "run the tests as root")

    def __enter__(self):
        # lldpctl changes user, so it could not enter pytest's own folders.
        self.folder = Path(tempfile.mkdtemp(prefix="lldp-"))
        self.folder.chmod(0o755)
        # Everything ends with this shell, and the shell with its input.
        self._shell = subprocess.Popen(
            [*_ISOLATED, "sh", "-e"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={"PATH": _PATH}
        )
        devices = [*self._switches, *dict.fromkeys(host for host, _ in self._cables)]
        self._run("mount -t tmpfs tmpfs /run", *(f"ip netns add {name}" for name in devices))
        for (host, interface), switch in self._cables.items():
            self.plug(host, interface, switch)
        for name in devices:
            config = self.folder / f"{name}.conf"
            config.write_text(f"configure system hostname {name}\nconfigure lldp tx-interval 1\n")
            self._run(f"nsenter --net=/run/netns/{name} lldpd -d -u {self.socket(name)} -O {config} >/dev/null 2>&1 &")
        return self

    def __exit__(self, *_):
        self._shell.communicate()
        shutil.rmtree(self.folder)

    def socket(self, name):
        return self.folder / f"{name}.sock"

    def plug(self, host, interface, switch):
        self._ports += 1
        port = f"swp{self._ports}"
        self._run(
            f"ip -n {switch} link add {port} address {self._switches[switch]} type veth peer {interface} netns {host}",
            f"ip -n {switch} link set {port} up",
            f"ip -n {host} link set {interface} up",
        )

    def unplug(self, host, interface):
        self._run(f"ip -n {host} link delete {interface}")

    def output(self, host, form="json"):
        command = [self.lldpctl, "-u", self.socket(host), "-f", form]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout

    def _run(self, *lines):
        self._shell.stdin.write("\n".join([*lines, "echo done\n"]))
        self._shell.stdin.flush()
        assert self._shell.stdout.readline() == "done\n", f"failed: {lines}"
