"""`plan` and `show -c` write nothing, and say what `serve` then does."""

import json
import re

import yaml

from tests.support.kube import CLIQUE, DOMAIN, tier
from tests.support.models import file_sink, model, model_config
from tests.support.program import eventually, save, topocast

TREE = file_sink("tree", "slurm", "topology.conf", slurmVersion="26.05")


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def test_plan_makes_no_write_to_kubernetes_and_lists_exactly_what_serve_does(cluster, serve, tmp_path):
    cluster.create_nodes({f"gpu-{n}": {CLIQUE: f"rack-{n // 2}.0"} for n in range(4)} | {"cpu-0": {}})
    cluster.patch_node("gpu-0", {DOMAIN: "wrong", tier(0): "stale"})
    blocks = file_sink("blocks", "slurm", "topology.conf", plugin="topology/block", slurmVersion="26.05")
    config = {"provider": "dra", "stateConfigMap": "state", "sinks": [{"name": "labels", "engine": "k8s"}, blocks]}
    path = save(tmp_path / "config.yaml", yaml.safe_dump(config))

    def marks():
        nodes = {node["metadata"]["name"]: node["metadata"] for node in cluster.items("/api/v1/nodes")}
        return {
            (name, f"{kind} {key}={value}")
            for name, own in nodes.items()
            for kind in ("label", "annotation")
            for key, value in own.get(f"{kind}s", {}).items()
        }

    before, done = marks(), topocast("plan", "-c", path, "--exit-code")
    assert done.returncode == 3, done.stderr
    eventually(lambda: cluster.audit(verb="list", resource="nodes") and cluster.audit(resource="configmaps"))
    assert (cluster.writes(), (tmp_path / "topology.conf").exists()) == ([], False)

    listed = {"+": set(), "-": set()}
    patches = re.findall(r"^node (\S+)\n((?:[+-] .*\n)+)", done.stdout, re.MULTILINE)
    for name, lines in patches:
        for line in lines.splitlines():
            listed[line[0]].add((name, line[2:]))
    serve(config).settled()
    assert listed == {"+": marks() - before, "-": before - marks()}
    assert ("gpu-0", f"label {DOMAIN}=wrong") in listed["-"]
    eventually(lambda: sorted(write.name for write in cluster.writes(resource="nodes")) == [n for n, _ in patches])
    written = re.findall(r"^\+(?!\+\+)(.*\n)", done.stdout.partition("sink blocks")[2], re.MULTILINE)
    assert "".join(written) == (tmp_path / "topology.conf").read_text()
    assert topocast("plan", "-c", path, "--exit-code").returncode == 0


def test_the_saved_state_is_read_and_never_written(serve, tmp_path):
    save(tmp_path / "model.yaml", model("a[1-4]", "b[1-4]"))
    server = serve(model_config(TREE, stateFile="state.json"))
    server.settled()
    server.stop()

    def run(text, *arguments):
        save(tmp_path / "model.yaml", text)
        before, done = contents(tmp_path), topocast(*arguments, "-c", server.config_path)
        assert contents(tmp_path) == before
        return done

    moved = run(model("a[1-3]", "a4,b[1-4]"), "plan")
    assert (moved.returncode, "Since the saved state: 1 node moved." in moved.stdout) == (0, True)
    assert "-SwitchName=leaf1 Nodes=a[1-4]\n" in moved.stdout
    assert "+SwitchName=leaf2 Nodes=a4,b[1-4]\n" in moved.stdout

    held = run(model("a[1-4]"), "plan", "--exit-code")
    assert (held.returncode, held.stdout[:12]) == (3, "HELD: change")
    assert "Would lose their place: b1, b2, b3, b4" in held.stdout
    assert "would publish: 4 nodes removed." in held.stdout
    assert "sink tree (slurm): no change" in held.stdout

    failed = run("blocks: [", "show")
    assert (failed.returncode, failed.stdout[:17], "b[1-4]" in failed.stdout) == (2, "DISCOVERY FAILED:", True)


def test_a_sink_that_cannot_plan_hides_no_other(tmp_path):
    save(tmp_path / "model.yaml", model("a[1-4]"))
    (tmp_path / "folder").mkdir()
    config = save(tmp_path / "c.yaml", yaml.safe_dump(model_config(file_sink("bad", "graph", "folder"), TREE)))
    done = topocast("plan", "-c", config, "--exit-code")
    assert done.returncode in (1, 2)
    assert "sink bad (graph): cannot plan" in done.stdout
    assert "+SwitchName=leaf1 Nodes=a[1-4]" in done.stdout


def test_a_config_of_topograph_has_its_default_engine_planned(tmp_path):
    config = {"provider": "test", "engine": "slurm", "engineParams": TREE["params"]}
    done = topocast("plan", "-c", save(tmp_path / "c.yaml", yaml.safe_dump(config)))
    assert (done.returncode, "+SwitchName=S2 Nodes=Node[201-202,205]" in done.stdout) == (0, True), done.stderr
    done = topocast("plan", "-c", save(tmp_path / "c.yaml", "provider: test"))
    assert (done.returncode, "has no sinks" in done.stderr) == (2, True)


def test_plan_starts_with_who_changes_company_and_what_that_means_for_jobs(tmp_path):
    save(tmp_path / "model.yaml", model("a[1-4]", "b[1-4]"))
    save(tmp_path / "topology.conf", "SwitchName=left Nodes=a[1-3]\nSwitchName=right Nodes=a4,b[1-4]\n")
    done = topocast("plan", "-c", save(tmp_path / "c.yaml", yaml.safe_dump(model_config(TREE))))
    summary = done.stdout.partition("sink tree")[0]
    assert "There would be 1 in place of 2, and the largest would have 8 nodes in place of 5." in summary
    assert "The largest job that fits on one leaf goes from 5 to 4 nodes." in summary

    save(tmp_path / "topology.conf", (tmp_path / "topology.conf").read_text() + "SwitchName=top Switches=left,right\n")
    summary = topocast("plan", "-c", tmp_path / "c.yaml").stdout.partition("sink tree")[0]
    assert "topology.conf: 1 node moved.\n~ a4: " in summary
    assert "New jobs get a4 with different neighbours than before." in summary


def test_a_sink_that_would_wait_is_not_called_all_clear(tmp_path):
    save(tmp_path / "model.yaml", model("n[1-4]"))
    providers = [
        {"name": "test", "facets": ["fabric"], "params": {"modelFileName": "model.yaml"}},
        {"name": "test", "id": "racks", "facets": ["domains"], "params": {"modelFileName": "missing.yaml"}},
    ]
    sinks = [file_sink("block", "slurm", "block.conf", plugin="topology/block")]
    done = topocast("plan", "-c", save(tmp_path / "config.yaml", json.dumps({"providers": providers, "sinks": sinks})))
    assert done.stdout.splitlines()[-1] == "1 sink would wait, for the reason above.", done.stdout + done.stderr
