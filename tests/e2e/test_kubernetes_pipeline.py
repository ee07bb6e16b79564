"""Provider `dra` and three sinks against a real API server: a Node changes, and every sink follows."""

import json
import re
import signal
import time

import pytest

from tests.support.hosts import expand
from tests.support.program import eventually, topocast

CLIQUE, DOMAIN = "nvidia.com/gpu.clique", "accelerator.topograph.run/domain"
CLIQUES = {f"gpu-{number}": f"rack-{number // 4}.0" for number in range(8)}


def groups(cliques):
    return sorted(sorted(name for name in cliques if cliques[name] == clique) for clique in set(cliques.values()))


class Site:
    def __init__(self, cluster, serve, folder):
        self.cluster, self._serve = cluster, serve
        self.block_file, self.graph_file = folder / "topology.conf", folder / "graph.json"

    def start(self, cliques=CLIQUES, **settings):
        self.cluster.create_nodes({name: {CLIQUE: clique} for name, clique in cliques.items()})
        blocks = {"plugin": "topology/block", "topologyConfigPath": str(self.block_file)}
        sinks = [
            {"name": "labels", "engine": "k8s"},
            {"name": "blocks", "engine": "slurm", "params": blocks},
            {"name": "graph", "engine": "graph", "params": {"topologyConfigPath": str(self.graph_file)}},
        ]
        self.server = self._serve({"provider": "dra", "sinks": sinks} | settings)
        self.expect(cliques)

    def expect(self, cliques):
        """Wait until all three targets show exactly these nodes in these cliques."""

        def check():
            labels = self.cluster.all_labels()
            assert {name: own[DOMAIN] for name, own in labels.items() if DOMAIN in own} == cliques
            blocks = re.findall(r"^BlockName=\S+ Nodes=(\S+)", self.block_file.read_text(), re.MULTILINE)
            assert sorted(sorted(expand(nodes)) for nodes in blocks) == groups(cliques)
            instances = json.loads(self.graph_file.read_text())["instances"]
            assert {i["id"]: i["labels"][DOMAIN] for i in instances if DOMAIN in i.get("labels", {})} == cliques
            return True

        eventually(check, timeout=90)
        self.server.settled()

    def runs(self):
        return self.server.status()["discovery"]["runs"]

    def file_versions(self):
        return [(path.stat().st_ino, path.stat().st_mtime_ns) for path in (self.block_file, self.graph_file)]


@pytest.fixture
def site(cluster, serve, tmp_path):
    return Site(cluster, serve, tmp_path)


def test_an_added_a_deleted_and_a_relabelled_node_each_reach_every_sink(site, cluster):
    site.start()

    cluster.create_node("gpu-8", {CLIQUE: "rack-1.0"})
    cliques = CLIQUES | {"gpu-8": "rack-1.0"}
    site.expect(cliques)

    cluster.delete_node("gpu-0")
    del cliques["gpu-0"]
    site.expect(cliques)

    cluster.patch_node("gpu-4", {CLIQUE: "rack-0.0"})
    site.expect(cliques | {"gpu-4": "rack-0.0"})

    assert site.server.status()["revision"] == 4
    # One patch for each label that had to change, and nothing else.
    assert sorted(event.name for event in cluster.writes()) == sorted([*CLIQUES, "gpu-8", "gpu-4"])
    assert site.server.stop() == 0


def test_a_burst_of_fifty_changes_causes_one_discovery(site, cluster):
    before = {f"gpu-{number}": f"rack-{number // 10}.0" for number in range(50)}
    after = {name: f"new-{clique}" for name, clique in before.items()}
    site.start(before, requestAggregationDelay="1s", maxAggregationDelay="5m")
    assert site.runs() == 1

    # However slowly this test makes the changes, the server gets them as one burst.
    site.server.process.send_signal(signal.SIGSTOP)
    try:
        cluster.each(lambda name: cluster.patch_node(name, {CLIQUE: after[name]}), after)
    finally:
        site.server.process.send_signal(signal.SIGCONT)
    site.expect(after)

    # Long enough for our own fifty patches to start another, if they were to.
    time.sleep(1.5)
    assert site.runs() == 2


def test_at_rest_nothing_is_written_or_listed(site, cluster):
    site.start(sources=[{"kind": "nodes"}, {"kind": "interval", "params": {"every": "1s"}}])
    eventually(lambda: cluster.audit(verb="watch", resource="nodes"))
    assert cluster.audit(verb="list", resource="nodes")
    mark, files, runs = cluster.mark(), site.file_versions(), site.runs()

    eventually(lambda: site.runs() >= runs + 3)

    assert [event for event in cluster.audit(mark) if event.verb != "watch"] == []
    assert site.file_versions() == files
    assert site.server.status()["revision"] == 1


def test_heartbeats_and_unrelated_labels_cause_no_discovery(site, cluster):
    site.start()
    for number, name in enumerate(CLIQUES):
        cluster.patch_node_status(name, heartbeat=f"2026-01-01T00:00:0{number}Z")
        cluster.patch_node(name, {"team": "vision"}, {"note": "new"})
    time.sleep(1)

    # Events come in order, so once this one has arrived the others have too.
    cluster.patch_node("gpu-0", {CLIQUE: "rack-1.0"})
    site.expect(CLIQUES | {"gpu-0": "rack-1.0"})
    assert site.runs() == 2


def test_changes_still_arrive_after_the_api_server_restarts(site, cluster):
    site.start()
    files = site.file_versions()

    cluster.restart_apiserver()
    assert site.file_versions() == files

    # These may well happen before the watch is back.
    cluster.delete_node("gpu-7")
    cluster.patch_node("gpu-0", {CLIQUE: "rack-1.0"})
    cliques = {name: clique for name, clique in CLIQUES.items() if name != "gpu-7"} | {"gpu-0": "rack-1.0"}
    site.expect(cliques)

    cluster.create_node("gpu-8", {CLIQUE: "rack-0.0"})
    site.expect(cliques | {"gpu-8": "rack-0.0"})


def test_a_restart_of_the_dra_driver_writes_nothing_and_alarms_nobody(site, cluster):
    site.start(pools=[{"name": "racks", "nodes": "gpu-[0-7]", "domainSize": 4}])
    mark, files = cluster.mark(), site.file_versions()

    def discovered():
        assert topocast("rescan", "-c", site.server.config_path).returncode == 0
        status = site.server.status()
        return status["revision"], status["discovery"]["state"], status["attention"]

    for names in (["gpu-0"], CLIQUES):
        for name in names:
            cluster.patch_node(name, {CLIQUE: None})
        assert discovered() == (1, "ok", [])
    for name, clique in CLIQUES.items():
        cluster.patch_node(name, {CLIQUE: clique})
    assert discovered() == (1, "ok", [])
    assert (cluster.writes(mark), site.file_versions()) == ([], files)
