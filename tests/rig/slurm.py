"""A real slurmctld, with no slurmd, in namespaces of its own: runs can overlap, reach nothing and leave nothing."""

import os
import re
import shlex
import shutil
import subprocess
from functools import cache

import pytest

from tests.rig.provision import CACHE, ORIGINAL_ENVIRONMENT, exclusively, fetch, unavailable
from tests.support.hosts import expand
from tests.support.program import eventually, save

# Debian's suites: sid has the newest Slurm, trixie has 24.11.
NEWEST, OLD = "sid", "trixie"

_ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
_SETTINGS = """\
ClusterName=rig
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=32817
SlurmdPort=32818
CommunicationParameters=NoCtldInAddrAny
SlurmUser=root
AuthType=auth/slurm
CredType=cred/slurm
StateSaveLocation=/tmp
SlurmctldPidFile=/run/slurmctld.pid
SlurmctldLogFile=/etc/slurm/log
MailProg=/bin/true
MessageTimeout=5
SelectType=select/cons_tres
SuspendProgram=/bin/true
ResumeProgram=/bin/true
SuspendTime=3600
ResumeTimeout=3600
"""
# The first process of the namespace. It ends when its input closes, and takes the daemon with it.
_BOOT = """
set -e
root=$1 folder=$2; shift 2
ip link set lo up
ip addr add 127.0.0.2/8 dev lo  # With 127.0.0.1 alone, getaddrinfo finds nothing.
hostname localhost
mount -t proc proc "$root/proc"
mount -t tmpfs tmpfs "$root/run"
mount -t tmpfs tmpfs "$root/tmp"
mount --bind "$folder" "$root/etc/slurm"
mkdir "$root/run/slurmctld" "$root/run/slurm"
(chroot "$root" slurmctld "$@" </dev/null || echo "fatal: slurmctld ended") >>"$folder/log" 2>&1 &
read -r _
"""


@cache
def slurm_root(suite):
    """A Debian tree with slurmctld in it, built on first use."""
    if suite == OLD and not ORIGINAL_ENVIRONMENT.get("TOPOCAST_TEST_OLD_SLURM"):
        pytest.skip("set TOPOCAST_TEST_OLD_SLURM=1 to test against Slurm 24.11 too")
    root = CACHE / f"slurm-{suite}"
    tools = ["unshare", "nsenter", "ip", *([] if root.exists() else ["debootstrap"])]
    if os.geteuid() or not all(map(shutil.which, tools)) or fetch("unshare", "--mount", "--net", "true").returncode:
        unavailable("slurmctld", "run as root, with namespaces allowed and Debian's debootstrap and iproute2")
    with exclusively(root.name):
        if not root.exists():
            _build(suite, root)
        # Another test process's slurmctld may be reading it, and dies if it cannot resolve its own name.
        save(root / "etc/hosts", "127.0.0.1 localhost\n")
    return root


def _build(suite, root):
    draft = root.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    # The mirror that apt uses here; with none, debootstrap picks its own.
    listing = ("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    mirror = sorted(fetch(*listing).stdout.split())[:1] if shutil.which("apt-get") else []
    done = fetch("debootstrap", "--variant=minbase", "--include=slurmctld,slurm-client,munge", suite, draft, *mirror)
    if done.returncode:
        unavailable("slurmctld", f"debootstrap failed: {(done.stdout + done.stderr)[-1000:]}")
    draft.rename(root)


@cache
def slurm_version(suite):
    """Such as `26.05.5`."""
    return fetch("chroot", slurm_root(suite), "slurmctld", "-V").stdout.split()[-1]


class Slurmctld:
    """`folder` is its /etc/slurm and must hold the topology file. `partitions` maps a name to its settings.

    As under systemd, a daemon outlives a bad file on reconfigure. With `foreground` it dies of one.
    """

    def __init__(self, folder, nodes, *, suite=NEWEST, partitions=None, foreground=False):
        self.folder, self._root, self._foreground = folder, slurm_root(suite), foreground
        self.configure(nodes, partitions)
        (folder / "slurm.key").write_bytes(os.urandom(1024))
        (folder / "slurm.key").chmod(0o600)
        (folder / "log").write_text("")

    def configure(self, nodes, partitions=None):
        """Write slurm.conf. A running daemon reads it at the next reconfigure."""
        folder = self.folder
        partitions = {"all": "Nodes=ALL"} | (partitions or {})
        lines = [f"NodeName={','.join(sorted(nodes))} CPUs=1 State=CLOUD"]
        lines += [f"PartitionName={name} {text}{' Default=YES' * (name == 'all')}" for name, text in partitions.items()]
        if not (folder / "topology.yaml").exists():
            is_block = "BlockName=" in (folder / "topology.conf").read_text()
            lines.insert(0, f"TopologyPlugin=topology/{'block' if is_block else 'tree'}")
        (folder / "slurm.conf").write_text(_SETTINGS + "\n".join(lines) + "\n")

    def __enter__(self):
        spaces = ["unshare", "--mount", "--net", "--pid", "--uts", "--fork", "--kill-child"]
        boot = ["sh", "-c", _BOOT, "sh", self._root, self.folder, *(["-D"] if self._foreground else [])]
        self._holder = subprocess.Popen([*spaces, *boot], stdin=subprocess.PIPE, env=_ENVIRONMENT)
        try:
            eventually(lambda: self._holder.poll() or re.search("Running as primary|fatal", self.log), interval=0.01)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._holder.communicate()

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    @property
    def loaded(self):
        return "fatal" not in self.log and self.run("scontrol", "ping", check=False).returncode == 0

    def command(self, program):
        spaces = f"/proc/{self._holder.pid}/ns"
        enter = [f"--mount={spaces}/mnt", f"--net={spaces}/net", f"--uts={spaces}/uts"]
        return ["nsenter", *enter, f"--pid={spaces}/pid_for_children", "chroot", str(self._root), program]

    def script(self, program):
        """A shell script that stands for `program` outside the namespaces."""
        return f'PATH={_ENVIRONMENT["PATH"]} exec {shlex.join(self.command(program))} "$@"'

    def install_scontrol(self, fake_command):
        """Put this Slurm's scontrol on PATH. It counts reconfigures, and shows the nodes as if slurmd ran on them."""
        count = f'[ "$1" != reconfigure ] || echo >>{self.folder}/reconfigures'
        awake = r"""printf '%s\n' "$said" | sed 's/+CLOUD//; s/+POWERED_DOWN//; s/+POWERING_DOWN//'"""
        (self.folder / "reconfigures").write_text("")
        fake_command("scontrol", f"{count}\nsaid=$({self.script('scontrol')}); code=$?\n{awake}\nexit $code")

    @property
    def reconfigures(self):
        return len((self.folder / "reconfigures").read_text())

    def run(self, program, *arguments, check=True):
        command = [*self.command(program), *arguments]
        done = subprocess.run(command, env=_ENVIRONMENT, capture_output=True, text=True, timeout=120, check=False)
        assert not (check and done.returncode), f"{done.stdout}{done.stderr}\n{self.log[-2000:]}"
        return done

    def members(self, *topology):
        """The nodes of each leaf or base block, as Slurm has understood them."""
        shown = self.run("scontrol", "show", "topology", *topology).stdout
        found = re.findall(r"^(?:SwitchName=(\S+) Level=0|BlockName=(\S+))(?:.*? Nodes=(\S*))?", shown, re.MULTILINE)
        return {leaf or block: set(expand(nodes)) - {"(null)"} for leaf, block, nodes in found}

    def occupy(self, hosts, *options):
        """Give those nodes to a job that never ends."""
        self.run(
            "sbatch", f"--nodelist={','.join(hosts)}", f"-N{len(hosts)}", *options, "-o/dev/null", "--wrap", "true"
        )
        eventually(lambda: not self.run("squeue", "--noheader", "--states=PENDING").stdout)

    def placement(self, count, *options):
        """The nodes that a job of `count` would get. The set is empty if the job is refused."""
        said = self.run("sbatch", "--test-only", f"-N{count}", *options, "--wrap", "true", check=False).stderr
        found = re.search(r" on nodes (\S+)", said)
        assert found or "allocation failure" in said, said
        return set(expand(found[1])) if found else set()
