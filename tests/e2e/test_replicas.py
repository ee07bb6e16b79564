"""Two replicas on the real API server."""

import base64
import hashlib
import json
import signal
import ssl
import subprocess
import sys
from collections import defaultdict
from urllib.request import Request, urlopen

import pytest
import yaml

from tests.rig.helm import NAMESPACE, Release
from tests.support.kube import CLIQUE, DOMAIN
from tests.support.models import file_sink
from tests.support.program import eventually, save

STATE = "/api/v1/namespaces/default/configmaps/state"
CONFIG = {
    "provider": "dra",
    "leaderElection": {"lease": "topocast"},
    "stateConfigMap": "state",
    "sinks": [
        {"name": "labels", "engine": "k8s"},
        file_sink("blocks", "slurm", "topology.conf", plugin="topology/block", stableBlocks=True),
    ],
}


def leads(server):
    return "topocast_leader 1.0" in server.call("/metrics")[1]


@pytest.fixture
def replicas(cluster, serve):
    cluster.create_nodes({f"n{n}": {CLIQUE: f"m.{n // 2}"} for n in range(4)})
    servers = []
    for name in ("first", "second"):
        user = cluster.new_user()
        server = serve(CONFIG, env={"KUBECONFIG": str(cluster.kubeconfig_for(user, "default"))}, name=name)
        server.user = user
        server.settled()
        servers.append(server)
    return servers


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGSTOP])
def test_the_standby_takes_over_and_writers_never_overlap(cluster, replicas, tmp_path, ending):
    leader, standby = replicas
    assert (leads(leader), leads(standby)) == (True, False)
    eventually(lambda: standby.call("/readyz")[0] == 200)
    # This domain sorts first, so without the saved state it would take the first block's name.
    cluster.create_nodes({name: {CLIQUE: "a.0"} for name in ("n4", "n5")})
    eventually(lambda: "BlockName=block003 Nodes=n[4-5]\n" in (tmp_path / "topology.conf").read_text())
    revision, blocks = leader.settled(2)["revision"], (tmp_path / "topology.conf").read_text()
    mark = cluster.mark()
    leader.process.send_signal(ending)
    eventually(lambda: leads(standby))
    assert (standby.settled()["revision"], (tmp_path / "topology.conf").read_text()) == (revision, blocks)
    cluster.patch_node("n0", {CLIQUE: "m.1"})
    leader.process.send_signal(signal.SIGCONT)
    eventually(lambda: cluster.labels("n0")[DOMAIN] == "m.1")
    if ending == signal.SIGSTOP:
        eventually(lambda: not leads(leader) and leader.status()["revision"] == revision + 1)
    assert not cluster.audit(mark, verb="list", resource="nodes", user=standby.user)
    writes = cluster.audit(user=(leader.user, standby.user), verb=("create", "update", "patch"), code=(200, 201))
    writers = [event.user for event in writes]
    assert writers == sorted(writers, key=lambda user: user == standby.user)


def exec_in(server, *arguments):
    """What `kubectl exec` would print. In a pod, the server's config is the default one."""
    default = (
        f"import pathlib, topocast.config.loading as l; l.DEFAULT_PATHS = [pathlib.Path({str(server.config_path)!r})]"
    )
    command = [sys.executable, "-c", f"{default}; from topocast.cli import main; main()", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_under_the_chart_history_and_a_freeze_survive_the_leader_and_kubectl_accepts_a_hold(cluster, serve, tmp_path):
    cluster.create_nodes({f"n{n}": {CLIQUE: f"m.{n // 4}"} for n in range(8)})
    at_once = {"requestAggregationDelay": "100ms", "guard": {"settle": "0s"}}
    release = Release.install("nvlink-labels.yaml", {"replicaCount": 2, "config": at_once})
    _, env = release.identity(cluster)
    config = release.config() | {"http": {"tokenFile": str(save(tmp_path / "token", "open-sesame"))}}

    def status():
        found = cluster.find(f"/api/v1/namespaces/{NAMESPACE}/configmaps/topocast-status")
        return yaml.safe_load((found or {})["data"]["status.yaml"])

    def command_for(kind):
        return {entry["kind"]: entry["command"] for entry in status()["attention"]}[kind]

    def run(command):
        *kubectl, pod, dashes, program = command.split()[:7]
        assert (kubectl, dashes, program) == (["kubectl", "exec", "-n", NAMESPACE], "--", "topocast")
        return exec_in(pods[pod], *command.split()[7:])

    pods = {"first": serve(config, env | {"POD_NAME": "first"}, name="first")}
    eventually(lambda: status()["status"] == "ok")
    pods["second"] = serve(config, env | {"POD_NAME": "second"}, name="second")
    cluster.patch_node("n0", {CLIQUE: "m.1"})
    eventually(lambda: cluster.labels("n0")[DOMAIN] == "m.1")
    # The label shows before its write is in the history.
    eventually(lambda: status()["sinks"]["k8s"]["revision"] == 2)
    bearer = {"Authorization": "Bearer open-sesame"}
    eventually(lambda: pods["second"].call("/v1/status", headers=bearer)[0] == 200)
    # The standby passes these on.
    history = json.loads(exec_in(pods["second"], "history", "--json"))
    exec_in(pods["second"], "freeze", "--why", "firmware")
    pods["first"].process.kill()
    cluster.patch_node("n1", {CLIQUE: "m.1"})

    eventually(lambda: status()["leader"] == "second" and status()["discovery"]["state"] == "ok")
    assert [one["revision"] for one in history["revisions"]] == [2, 1]
    assert json.loads(exec_in(pods["second"], "history", "--json")) == history
    assert ("firmware" in str(status()["attention"]), cluster.labels("n1")[DOMAIN]) == (True, "m.0")
    for name in ("n5", "n6", "n7"):
        cluster.patch_node(name, {CLIQUE: None})
    eventually(lambda: status()["held"]["changes"].startswith("3 nodes") and " thaw" in command_for("held"))
    run(command_for("frozen"))
    eventually(lambda: cluster.labels("n1")[DOMAIN] == "m.1")

    eventually(lambda: " accept " in command_for("held"))
    accept = command_for("held")
    events = f"/api/v1/namespaces/{NAMESPACE}/events"
    eventually(
        lambda: any(one["message"].endswith(accept) for one in cluster.items(events, fieldSelector="reason=Held"))
    )
    assert DOMAIN in cluster.labels("n7")
    run(accept)
    eventually(lambda: DOMAIN not in cluster.labels("n7"))
    # The loss is published, and that these Nodes have no NVLink is still a fault.
    eventually(lambda: [entry["kind"] for entry in status()["attention"]] == ["cabling-fault"])
    eventually(lambda: cluster.items("/api/v1/namespaces/default/events", fieldSelector="involvedObject.name=n7"))
    assert cluster.audit(user=None, code=403) == []


def test_a_client_gets_its_answer_from_either_replica(replicas):
    leader, standby = replicas
    code, uid = standby.call("/v1/generate", {"engine": {"name": "graph"}})
    assert code == 202
    answer = eventually(lambda: (reply := leader.call(f"/v1/topology?uid={uid}"))[0] == 200 and reply)
    assert standby.call(f"/v1/topology?uid={uid}") == answer
    assert '"id":"n3"' in answer[1]


def test_a_standby_judges_its_caller_and_vouches_for_no_more_than_that_right(cluster, serve):
    env = {"KUBECONFIG": str(cluster.kubeconfig_for(cluster.new_user(), "default"))}
    config, remote = {"leaderElection": {"lease": "topocast"}}, {"X-Forwarded-For": "192.0.2.7"}
    leader = serve(config, env=env, name="leader")
    eventually(lambda: leads(leader))
    standby = serve(config, env=env, name="standby")
    eventually(lambda: standby.call("/v1/thaw", {})[0] == 200)
    assert standby.status()["commandOptions"] == f"--server {standby.url}"
    assert [standby.call(path, headers=remote)[0] for path in ("/v1/status", "/v1/none")] == [403, 404]
    standby.configure(config | {"http": {"anonymous": "read"}})
    eventually(lambda: standby.call("/v1/status", headers=remote)[0] == 200)
    assert "Only root" in json.loads(standby.call("/v1/status", headers=remote)[1])["commandNote"]
    assert standby.call("/v1/thaw", {}, headers=remote | {"X-Topocast-Peer-Right": "WRITE"})[0] == 403
    # The lease's key does not stand in for a token.
    leader.configure(config | {"http": {"tokenFile": str(save(leader.config_path.with_name("token"), "open-sesame"))}})
    eventually(lambda: standby.call("/v1/thaw", {})[0] == 401)
    assert standby.call("/v1/thaw", {}, headers={"Authorization": "Bearer open-sesame"})[0] == 200


def test_a_standby_reaches_the_leader_over_tls_with_a_client_certificate_and_a_token(cluster, serve, tmp_path):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    for options in (
        "-subj /CN=authority -keyout ca.key -out ca.crt",
        "-subj /CN=topocast -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{command} {options}".split(), cwd=tmp_path, check=True, capture_output=True)
    save(tmp_path / "token", "open-sesame")
    config = {
        "leaderElection": {"lease": "topocast"},
        "http": {"ssl": True, "tokenFile": "token"},
        "ssl": {"cert": "tls.crt", "key": "tls.key", "ca_cert": "ca.crt", "requireClientCert": True},
    }
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.load_verify_locations(tmp_path / "ca.crt")
    context.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")

    def get(server, path):
        request = Request(f"https://127.0.0.1:{server.port}{path}", headers={"Authorization": "Bearer open-sesame"})
        with urlopen(request, context=context, timeout=30) as reply:
            return reply.read().decode()

    env = {"KUBECONFIG": str(cluster.kubeconfig_for(cluster.new_user(), "default"))}
    leader = serve(config | {"provider": "test"}, env=env, name="leader")
    eventually(lambda: "topocast_leader 1.0" in get(leader, "/metrics"))
    standby = serve(config, env=env, name="standby")
    assert '"provider":"test"' in eventually(lambda: get(standby, "/v1/status"))
    assert '"attention"' in exec_in(standby, "status", "--json")


def test_with_no_holder_a_replica_is_ready_and_says_why_it_cannot_answer(cluster, serve):
    _, kubeconfig = cluster.service_account("no-lease", "default")
    server = serve({"leaderElection": {"lease": "topocast"}}, env={"KUBECONFIG": str(kubeconfig)})
    eventually(lambda: "grant topocast the verb get on leases" in server.call("/v1/status")[1])
    assert (server.call("/v1/status")[0], server.call("/readyz")[0]) == (503, 200)


def test_twenty_thousand_nodes_fit_in_the_config_map(cluster, serve, tmp_path):
    def noise(*seed):
        return hashlib.sha256(repr(seed).encode()).hexdigest()

    def switch(tier, n):
        return f"nn-{noise(tier, n // (16, 256, 4096)[tier])[:17]}"

    instances, below = {}, defaultdict(set)
    for n in range(20_000):
        name = f"ip-10-{'-'.join(str(byte) for byte in bytes.fromhex(noise('ip', n)[:8]))}.us-east-1.compute.internal"
        instances[f"i-{noise(n)[:17]}"] = name
        below[f"BlockName={noise('domain', n // 18)[:36]}.{n // 18} Nodes"].add(name)
        below[f"SwitchName={switch(0, n)} Nodes"].add(name)
        for tier in (1, 2):
            below[f"SwitchName={switch(tier, n)} Switches"].add(switch(tier - 1, n))
    save(tmp_path / "wiring.conf", "".join(f"{head}={','.join(names)}\n" for head, names in below.items()))
    config = {
        "provider": {"name": "topology-file", "params": {"path": "wiring.conf"}},
        "nodes": [{"region": "us-east-1", "instances": instances}],
        "sinks": [file_sink("tree", "slurm", "topology.conf")],
        "stateConfigMap": "state",
    }
    server = serve(config)
    assert server.settled()["state"]["error"] is None
    nodes = json.loads(server.call("/v1/snapshot")[1])["nodes"]
    assert {node["instance"]: name for name, node in nodes.items() if node["domain"]} == instances
    server.stop()
    (tmp_path / "wiring.conf").unlink()
    server.start()
    eventually(lambda: server.status()["revision"])
    assert json.loads(server.call("/v1/snapshot")[1])["nodes"] == nodes


def test_damaged_state_is_set_aside_in_the_config_map(cluster, serve):
    key, junk = "state.json.gz", base64.b64encode(b"junk").decode()
    cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "state"}, "binaryData": {key: junk}})
    server = serve({"provider": "test", "stateConfigMap": "state", "sinks": [file_sink("tree", "slurm", "tree.conf")]})
    published = server.settled()["recent"][0]["published"]
    server.stop()
    assert server.start().settled()["recent"][0]["published"] == published
    [aside] = [name for name, value in cluster.find(STATE)["binaryData"].items() if value == junk]
    assert aside.startswith("unreadable-")
