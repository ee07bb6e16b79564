"""Other tests rely on these properties of the rig to mean anything."""

import subprocess
import sys
from pathlib import Path

from tests.support.program import ROOT, eventually, free_port, save

CRD = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: racks.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Rack, plural: racks}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
"""


def test_reset_leaves_nothing_behind(cluster):
    cluster.create_nodes({"n1": {}, "n2": {}})
    cluster.create_pod("worker", "n1", namespace="jobs")
    cluster.apply(CRD, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "map"}})
    reader, _ = cluster.service_account("reader", rules=[{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}])
    cluster.apply({"apiVersion": "example.com/v1", "kind": "Rack", "metadata": {"name": "r", "finalizers": ["a.io/b"]}})

    cluster.reset()

    assert cluster.items("/api/v1/nodes") == cluster.items("/api/v1/pods") == []
    assert not cluster.find("/api/v1/namespaces/jobs")
    assert not cluster.find("/api/v1/namespaces/default/configmaps/map")
    eventually(lambda: not cluster.find("/apis/example.com/v1/racks"))
    eventually(lambda: not cluster.allowed(reader, "get", "nodes"))
    cluster.apply(CRD)
    assert cluster.items("/apis/example.com/v1/racks") == []


def test_crds_stay_only_while_they_are_asked_for_and_untouched(cluster, tmp_path):
    crds, path = (
        (save(tmp_path / "crd.yaml", CRD),),
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/racks.example.com",
    )
    cluster.reset(crds)
    first = cluster.find(path)
    cluster.apply({"apiVersion": "example.com/v1", "kind": "Rack", "metadata": {"name": "r"}})
    cluster.reset(crds)
    assert (cluster.find(path), cluster.items("/apis/example.com/v1/racks")) == (first, [])
    cluster.request("PATCH", path, {"metadata": {"labels": {"edited": "yes"}}})
    cluster.reset(crds)
    assert "labels" not in cluster.find(path)["metadata"]
    cluster.reset()
    assert not cluster.find(path)


def test_two_processes_never_get_the_same_port():
    ours = [free_port() for _ in range(3)]
    script = "from tests.support.program import free_port; print(free_port())"
    assert int(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT)) not in ours
    assert len(set(ours)) == 3


def test_the_audit_log_shows_only_this_tests_user(cluster):
    token = cluster.plane.tokens[cluster.user]
    cluster.create_node("n1")
    cluster.request("GET", "/api/v1/nodes", token=token)
    mark = cluster.mark()
    cluster.request("DELETE", "/api/v1/nodes/n1", token=token)

    assert [(event.verb, event.name) for event in eventually(lambda: cluster.writes(mark))] == [("delete", "n1")]
    assert [event.verb for event in cluster.audit(resource="nodes")] == ["list", "delete"]


def test_a_daemon_ends_when_its_owner_is_killed(tmp_path):
    script = f"""
import os, pathlib
from tests.rig.processes import Daemon
daemon = Daemon(["/bin/sleep", "600"], pathlib.Path({str(tmp_path)!r}))
print(daemon.process.pid, flush=True)
os.kill(os.getpid(), 9)
"""
    pid = int(subprocess.run([sys.executable, "-c", script], cwd=ROOT, stdout=subprocess.PIPE, check=False).stdout)
    # A zombie, which may wait long for its reaper in a container, has no command line.
    command_line = Path(f"/proc/{pid}/cmdline")
    eventually(lambda: not command_line.exists() or not command_line.read_bytes())
