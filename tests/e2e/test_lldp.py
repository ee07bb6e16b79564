"""The LLDP providers, on real lldpd daemons."""

import json
import re

import pytest

from tests.rig.lldp import LldpNetwork
from tests.rig.pdsh import install_ssh
from tests.support.brokers import broker_fixture  # noqa: F401
from tests.support.kube import tier
from tests.support.program import eventually, in_process, save, topocast

SWITCHES = {name: f"02:00:00:00:00:{name}" for name in ("a0", "a1", "b0", "ee")}
CABLES = {
    **{(host, f"rail{rail}"): f"a{rail}" for host in ("n1", "n2") for rail in (0, 1)},
    ("n3", "rail0"): "b0",
    ("n4", "rail0"): "b0",
    **{(host, "mgmt"): "ee" for host in ("n1", "n2", "n3")},
}
RAILS = {"interfaceRegex": "^rail([0-9])$"}


@pytest.fixture
def network(fake_command):
    with LldpNetwork(SWITCHES, CABLES) as network:
        for host, interface in CABLES:
            eventually(lambda host=host, name=interface: f'"{CABLES[host, name]}"' in network.output(host))
        fake_command("lldpctl", f'exec {network.lldpctl} -u {network.folder}/"$HOST".sock "$@"')
        yield network


def test_bare_metal_and_a_saved_sweep(network, fake_command, tmp_path):
    def cables(host, form):
        sweep = "".join(f"{host}: {line}\n" for line in network.output(host, form).splitlines())
        return json.loads(in_process("show", save(tmp_path / "one", sweep), "--node", host, "--json").stdout)["cables"]

    for form in ("json", "json0", "keyvalue"):
        (heard,) = cables("n4", form)
        assert [heard[key] for key in ("hostPort", "id", "port", "rate")] == [
            "rail0",
            "lldp-0200000000b0",
            "swp6",
            "10G",
        ]
        assert cables("n1", form) == cables("n1", "json0")
        assert sorted(one["hostPort"] for one in cables("n1", form)) == ["mgmt", "rail0", "rail1"]
    hosts = ["n1", "n2", "n3", "n4", "down1", "no-daemon"]

    def saved(form):
        sweep = "".join(f"{host}: {line}\n" for host in hosts for line in network.output(host, form).splitlines())
        return {"name": "lldp-sim", "params": RAILS | {"lldpFileName": str(save(tmp_path / form, sweep))}}

    refused = in_process("show", save(tmp_path / "plain", network.output("n1", "plain")))
    assert re.search("plain output.*lldpctl -f json", refused.stderr), refused.stderr
    install_ssh(fake_command)
    for provider in ({"name": "lldp-bm", "params": RAILS}, saved("json"), saved("keyvalue")):
        nodes = [{"region": "local", "instances": {host: host for host in hosts}}]
        request = {"provider": provider, "engine": {"name": "slurm"}, "nodes": nodes}
        done = topocast("generate", "-", stdin=json.dumps(request))
        assert done.stdout == (
            "SwitchName=lldp-0200000000a0 Nodes=n[1-2]\nSwitchName=lldp-0200000000b0 Nodes=n[3-4]\n"
        ), done.stderr


def test_kubernetes_labels_follow_a_cable(network, cluster, serve, broker):
    provider = {"name": "lldp-k8s", "params": RAILS | {"railID": "r$1"}}
    cluster.create_nodes({"n1": {}, "n3": {}, "no-broker": {}})
    # As Topograph's broker leaves it.
    cluster.create_node("old", annotations={"topograph.run/lldp-chassis-id": "mac:02:00:00:00:00:b0"})
    server = serve({"provider": provider, "sinks": [{"engine": "k8s"}]})
    for node in ("n1", "n3"):
        broker(node, provider, {"HOST": node}, refreshInterval="300ms")

    def leaves():
        return [cluster.labels(node).get(tier(0)) for node in ("n1", "n3", "old")]

    eventually(lambda: leaves() == ["lldp-0200000000a0", "lldp-0200000000b0", "lldp-0200000000b0"], timeout=90)
    assert cluster.annotations("n3")["topograph.run/lldp-chassis-id"] == "mac:02:00:00:00:00:b0"
    assert cluster.annotations("n1")["topocast/nic-rails"] == '{"rail0":["r0"],"rail1":["r1"]}'
    assert "broker's log" in server.status()["unplaced"]["no-broker"]

    network.unplug("n3", "rail0")
    for rail in (0, 1):
        network.plug("n3", f"rail{rail}", f"a{rail}")
    eventually(lambda: leaves() == ["lldp-0200000000a0", "lldp-0200000000a0", "lldp-0200000000b0"])
    eventually(lambda: "topograph.run/lldp-chassis-id" not in cluster.annotations("n3"))
