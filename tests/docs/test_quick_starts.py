import re

import yaml

from tests.support.fabrics import Layout
from tests.support.manual import blocks, configs, run_session
from tests.support.program import ROOT, save


def test_the_slurm_quick_start(tmp_path, fake_command, serve):
    page = ROOT / "docs/quickstart-slurm.md"
    layout = Layout.railed([[4, 4]], rails=2)
    capture = layout.capture()
    for number, host in enumerate(sorted(layout.hosts), 1):
        capture = capture.replace(f'"{host} ', f'"gpu{number:02d} ')
    save(tmp_path / "scan", capture)
    for program in ("ssh", "pdsh"):
        fake_command(program, f"cat {tmp_path}/scan")
    fake_command("sinfo", "echo 'gpu[01-08]'")
    fake_command("scontrol", '[ "$1" = show ] && seq -f "NodeName=gpu%02g State=IDLE" 8; exit 0')
    config = save(tmp_path / "site.yaml", configs(page)[0].replace("/etc/slurm", str(tmp_path)))

    def on_this_machine(session):
        session = re.sub(r"(?m)^(\$ topocast (?:validate|plan))$", rf"\1 -c {config}", session)
        return session.replace("/etc/topocast/config.yaml", str(config))

    *before, after = blocks(page, "console")
    for session in before:
        run_session(session, tmp_path, on_this_machine)
    assert not (tmp_path / "topology.conf").exists()
    server = serve(yaml.safe_load(config.read_text()))
    server.settled()
    run_session(after.replace("http://127.0.0.1:49021", server.url), tmp_path)
    assert "Nodes=gpu[01-04]\n" in (tmp_path / "topology.conf").read_text()


def test_the_kubernetes_quick_start(tmp_path, cluster):
    page = ROOT / "docs/quickstart-kubernetes.md"
    cluster.create_nodes({f"gpu{number}": {"nvidia.com/gpu.clique": f"rack.{number // 2}"} for number in range(4)})
    save(tmp_path / "config.yaml", configs(page)[0])
    (session,) = blocks(page, "console")
    run_session(session, tmp_path)
    assert not cluster.writes()
