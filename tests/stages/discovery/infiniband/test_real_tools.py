"""What the real InfiniBand tools print for one simulated fabric."""

import json
import os
import shutil
import subprocess

from stages.discovery.providers.fabrics.infiniband.adapters import cabling_of
from stages.discovery.providers.fabrics.infiniband.capture import parse_capture
from stages.normalize.tiers import build_tiers
from tests.rig.infiniband import SimulatedFabric
from tests.rig.provision import unavailable
from tests.support.fabrics import Layout, tiers_of
from tests.support.program import save, topocast


class FabricWithTools(SimulatedFabric):
    def run(self, tool, *arguments):
        """What an InfiniBand tool prints on gpu001."""
        path = f"{os.defpath}:/usr/sbin"
        program = shutil.which(tool, path=path) or unavailable(tool, "install Debian's infiniband-diags and opensm")
        env = {"PATH": path, "IBSIM_SOCKNAME": self._socket, "SIM_HOST": "gpu001 mlx5_0"}
        env |= dict.fromkeys(("OSM_TMP_DIR", "OSM_CACHE_DIR"), str(self._folder))
        command = ["ibsim-run", program, *arguments]
        return subprocess.run(command, cwd=self._folder, env=env, capture_output=True, check=True, timeout=120).stdout


def test_the_real_tools_agree_on_one_fabric(tmp_path, fake_command):
    layout = Layout.railed([[2, 3], [2, 2]], rails=2, per_rail=False)
    with FabricWithTools(layout, tmp_path, fake_command) as fabric:
        run = fabric.run
        captures = [run("iblinkinfo"), run("iblinkinfo", "-l")]
        run("opensm", "--once", "-D", "0x43", "-f", "opensm.log")
        captures += [(tmp_path / "opensm-subnet.lst").read_bytes(), run("iblinkinfo"), run("iblinkinfo", "-l")]
        partial = [run("iblinkinfo", "--switches-only"), run("iblinkinfo", "-l", "--switches-only")]
        reference = parse_capture(planned := run("ibnetdiscover"), "ibnetdiscover")

    def cables(scan):
        return {
            (key, port, switch.adapters.get(far, far), far_port, rate)
            for key, switch in scan.switches.items()
            for port, far, far_port, rate in switch.ports
        }

    assert len(cables(reference)) == len(layout.adapters) + 2 * len(layout.cables)
    for capture in [*captures, *partial]:
        scan = parse_capture(capture, "capture")
        assert (cables(scan), bool(scan.partial)) == (cables(reference), capture in partial)
        assert tiers_of(build_tiers(cabling_of(scan), layout.hosts).paths) == layout.tiers
    plan = save(tmp_path / "plan.txt", planned)
    for capture in captures[2:]:
        done = topocast("check", "-", "--plan", plan, "--json", stdin=capture)
        count = len(layout.adapters) + len(layout.cables)
        told = json.loads(done.stdout)
        assert (told["problems"], told["plan"]) == ([], {"cables": count, "matched": count})
