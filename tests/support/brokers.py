"""Real broker processes, and the DaemonSets that they and the server look for."""

import os
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import pytest
import yaml

from pipeline.clients.kubernetes.nodes import KubeNode
from pipeline.formats.params import convert
from pipeline.model.inventory import Identity
from tests.support.program import TOPOCAST, Server, free_port
from topocast.broker.config import BrokerConfig, BrokerSettings
from topocast.broker.provider import NodeProvider


def node_provider(clients, name, **params):
    settings = convert({"provider": {"name": name, "params": params}}, BrokerSettings)
    return NodeProvider(BrokerConfig(settings, Path("broker.yaml")), clients)


async def own_identity(name, clients):
    """Who a broker on that cloud finds its machine to be."""
    found = await node_provider(clients, name).identity_annotations(KubeNode("n1", "", {}, {}, ""))
    return Identity(found["topograph.run/instance"], found.get("topograph.run/region", ""))


class Broker:
    def __init__(self, folder, node, provider, env=None, **settings):
        self.port, self._log = free_port(), folder / f"broker-{node}.log"
        path = folder / f"broker-{node}.yaml"
        config = {"provider": provider, "healthzPort": self.port, "healthzHost": "127.0.0.1"}
        path.write_text(yaml.safe_dump(config | settings))
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [TOPOCAST, "broker", "-c", path, "-v=3"],
                stdout=log,
                stderr=log,
                env=os.environ | {"NODE_NAME": node} | (env or {}),
            )

    @property
    def log(self):
        return self._log.read_text()

    def health(self):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}/healthz", timeout=30) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()

    stop = Server.stop


@pytest.fixture(name="broker")
def broker_fixture(tmp_path):
    """`broker(node, provider, env=, **settings)` starts one."""
    brokers = []

    def start(*arguments, **options):
        brokers.append(Broker(tmp_path, *arguments, **options))
        return brokers[-1]

    yield start
    for broker in brokers:
        broker.stop()
        print(broker.log[-3000:])


def daemon_set(cluster, namespace, name, nodes, containers=("main",)):
    """With a running pod `NAME-NODE` on each of `nodes`."""
    labels = {"app.kubernetes.io/name": name}
    spec = {"containers": [{"name": container, "image": "none"} for container in containers]}
    cluster.apply(
        {
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": {"name": name, "namespace": namespace},
            "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
        }
    )
    for node in nodes:
        cluster.create_pod(f"{name}-{node}", node, namespace, labels, spec=spec)


def rule(group, resource, *verbs):
    return {"apiGroups": [group], "resources": [resource], "verbs": list(verbs)}


# What docs/broker.md and the providers' pages ask for.
NODE_RULES = [rule("", "nodes", "get", "patch")]
EXEC_RULES = [rule("apps", "daemonsets", "get"), rule("", "pods", "list"), rule("", "pods/exec", "get", "create")]
